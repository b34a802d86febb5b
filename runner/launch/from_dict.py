"""A Python program's settings as overrides, so that a dict and a command line take one path."""

import contextlib
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from runner.config.games import OPPONENT_KEYS
from runner.config.overrides import GROUPS, key_of
from runner.config.values import is_key, plain, written
from runner.core import trees
from runner.core.errors import UsageError
from runner.runs.result import Result

log = logging.getLogger(__name__)

# Their keys are the user's own, and the schema or the constructor that gets them checks them.
_OPEN = (
    *("env.kwargs.", "env.curriculum.", "test_env.", "callbacks.", "agents.groups."),
    "hydra.sweeper.params.",
)
_FLAGS = (".train_only", ".test_only", "._partial_")  # a wrapper's file may leave them out
_KWARGS = ("env.kwargs", "test_env.kwargs")
_ENVS = ("env", "env.id", "test_env.id")
_LISTS = ("wrapper", "reward", "tracker", "callbacks")


@contextlib.contextmanager
def as_overrides(settings: Any, over: Mapping[str, Any] | None = None) -> Iterator[list[str]]:
    """Yield the overrides for a dict or a list, and for the keys that a sweep goes `over`.

    An env that is given as a class or a factory has its id inside the block.
    """
    if isinstance(settings, str):
        raise UsageError(f"The overrides are a list, such as {settings.split()}, or a dict.")
    if not isinstance(settings, Mapping):
        settings = list(settings) if isinstance(settings, Iterable) else [settings]
        if not all(isinstance(word, str) for word in settings):
            raise UsageError("The overrides are a dict, or a list of texts such as 'seed=1'.")
    if not isinstance(over, Mapping | None):
        raise UsageError("over= is a dict, such as {'seed': [0, 1, 2]}.")
    fixed = _by_key(settings) if isinstance(settings, Mapping) else {}
    swept = _by_key(over or {}, sweeps=True)
    with contextlib.ExitStack() as envs:
        writer = _Writer([*fixed, *swept], envs)
        of_dict = (writer.one(key, value) for key, value in fixed.items() if key not in swept)
        given = filter(None, of_dict) if isinstance(settings, Mapping) else settings
        words = [word for word in given if key_of(word) not in swept]
        yield words + [writer.several(key, values) for key, values in swept.items()]


def _by_key(settings: Mapping[Any, Any], *, sweeps: bool = False) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in _flatten(settings, "", sweeps):
        if key == "test_env" and value is not None and not isinstance(value, Mapping):
            key = "test_env.id"
        found.pop(key, None)  # the later one wins, as in a dict
        found[key] = value
    return found


def _flatten(section: Mapping[Any, Any], prefix: str, sweeps: bool) -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        key = f"{prefix}{name}"
        bare = key.lstrip("+~")
        if not all(is_key(part) or part.isdigit() for part in bare.replace("/", ".").split(".")):
            raise UsageError(f"{key!r} is not a key. Write keys such as 'seed' or 'policy.lr'.")
        is_listed = bare in _LISTS and isinstance(value, list | tuple) and not sweeps
        if is_listed and any(isinstance(item, Mapping) for item in value):
            value = dict(enumerate(value))
        # An env's argument that is a dict is one value, whatever its keys.
        is_argument = any(bare.startswith(f"{kwargs}.") for kwargs in _KWARGS)
        if isinstance(value, Mapping) and value and not is_argument:
            yield from _flatten(value, f"{key}.", sweeps)
        else:
            yield key, value


def _named(opponent: Any) -> Any:
    """Return an opponent that is a function, or a run's result, as a config holds it."""
    if isinstance(opponent, Result):
        return opponent.path
    return {"_target_": opponent} if callable(opponent) else opponent


class _Writer:
    def __init__(self, keys: list[str], envs: contextlib.ExitStack) -> None:
        built = [key.removesuffix("_target_") for key in keys if key.endswith("._target_")]
        self._open, self._envs = (*_OPEN, *(key.lstrip("+") for key in built)), envs

    def one(self, key: str, value: Any) -> str | None:
        """Return the override that sets a key, or None if there is nothing to set."""
        if key.startswith("~"):
            return key
        if key == "resume":
            if not isinstance(value, str | os.PathLike | None):
                raise UsageError("resume is a run's folder, such as result.path.")
            return None if value is None else f"resume='{os.fsdecode(value)}'"
        if value is None and key in ("preset", "buffer"):
            return f"~{key}"
        if value is None and key in ("wrapper", "reward", "tracker"):
            return f"{key}=[]"
        is_empty = value is None or (isinstance(value, Mapping | list) and not value)
        if is_empty and key in ("env", "experiment", "callbacks", "test_env", "env.curriculum"):
            return None
        if key == "hydra.sweep.subdir":  # it is of no use without an interpolation
            return f"{key}='{value}'"
        return f"{self._key(key)}={self._value(key, value)}"

    def several(self, key: str, values: Any) -> str:
        """Return the override that sweeps a key. Text is taken to be in Hydra's syntax."""
        if isinstance(values, str):
            return f"{self._key(key)}={values}"
        if not isinstance(values, Iterable) or isinstance(values, set | frozenset | Mapping):
            raise UsageError(
                f"over[{key!r}] must be a list of values, or text such as 'interval(0,1)'."
            )
        choices = [self._value(key, value) for value in values]
        if not choices:
            raise UsageError(f"over[{key!r}] has no values, so there is no job to run.")
        text = ",".join(choices)
        is_enough = len(choices) > 1 or text == "null"  # which choice() does not take
        return f"{self._key(key)}={text if is_enough else f'choice({text})'}"

    def _key(self, key: str) -> str:
        if key == "callbacks":  # a group that the defaults list lacks
            return f"+{key}"
        is_open = f"{key}.".startswith(self._open) or key.endswith(_FLAGS)
        return f"++{key}" if is_open and key not in GROUPS and key[0] != "+" else key

    def _value(self, key: str, value: Any) -> str:
        key = key.lstrip("+")
        if key in _ENVS and not isinstance(value, str | None):
            value = self._id_of(value, key)
        if key in OPPONENT_KEYS:
            value = (
                _named(value) if not isinstance(value, list | tuple) else list(map(_named, value))
            )
        if ".kwargs." in key and trees.find(tuple, value):
            log.warning(f"{key} has a tuple, which the env gets as a list.")
        return written(plain(value, key))

    def _id_of(self, env: Any, key: str) -> str:
        from runner.envs.own import stored

        if hasattr(env, "step") and not isinstance(env, type):
            raise UsageError(
                f"{key} is one env, and a run needs several. Give its class, or a function that "
                "makes a new one."
            )
        if not callable(env):
            raise UsageError(f"{key} must be a Gymnasium id, an env's class, or a factory.")
        return self._envs.enter_context(stored.registered(env, key))
