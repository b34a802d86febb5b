"""Gives an env's class or factory a Gymnasium id, which makes envs from a copy of it.

The id is NAME-DIGEST. So all that goes by an env's id, such as a resume or a report, tells two
versions of a class apart, and takes the same class in another session for the same env.
"""

import contextlib
import functools
import json
import os
import re
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from runner.attributes import pickling
from runner.core.errors import UsageError, describe_error
from runner.core.files import replacing
from runner.envs.games.making import FoundGameError, is_pettingzoo_env
from runner.envs.own.fingerprint import Imports, fingerprint
from runner.envs.tensor.entry_points import make_adapted


class StoredEnv:
    """The entry point of an id. It makes envs from its own copy of a class or a factory.

    `source` is the pickle, or the file that holds it. Before the first env, it checks the
    user's modules against the id, unless the id `is_new`. A worker's leaves warnings to its run.
    """

    def __init__(
        self, env_id: str, source: bytes | Path, is_new: bool = False, warns: bool = True
    ) -> None:
        self._id, self._source, self._is_checked, self._warns = env_id, source, is_new, warns
        self._made: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def __call__(self, **kwargs: Any) -> Any:
        self._check_imports()
        env = make_adapted(self._copy[1], **kwargs)
        if not (isinstance(env, gym.Env) or is_pettingzoo_env(env)):
            raise UsageError(f"{self._id} returned a {type(env).__name__}, not a gymnasium.Env.")
        if id(env.unwrapped) in self._made:
            raise UsageError(
                f"{self._id} returned the same env twice. Each call must make a new one, since "
                "training and tests step theirs side by side."
            )
        self._made[id(env.unwrapped)] = env.unwrapped
        if is_pettingzoo_env(env):
            raise FoundGameError(env)
        return env

    def _check_imports(self) -> None:
        if not self._is_checked:
            self._copy[0].check(self._id, warns=self._warns)
            self._is_checked = True

    def translate(self, value: Any) -> Any:
        """Return the value with the copy's classes in place of the script's or the cells' own."""
        classes = self._copy[2]
        return pickling.with_classes(value, classes) if classes else value

    @functools.cached_property
    def _copy(self) -> tuple[Imports, Any, dict[str, type]]:
        try:
            content, _, imports = self._content().rpartition(b"\n")
            return Imports(*json.loads(imports)), *pickling.loads(content, _module_name(self._id))
        except ImportError as error:
            raise UsageError(
                f"The env {self._id} needs a module that cannot be imported ({error}). "
                "Run the command in the folder that holds it, or install it."
            ) from error
        except Exception as error:  # unpickling may raise anything
            cause = error if isinstance(error, UsageError) else describe_error(error)
            raise UsageError(
                f"The saved env {self._id} cannot be loaded: {cause}. Use the Python and the "
                "packages that the run's run.json names. runner.load and export need no env."
            ) from error

    def _content(self) -> bytes:
        return self._source.read_bytes() if isinstance(self._source, Path) else self._source

    def __reduce__(self) -> tuple[Any, ...]:
        self._check_imports()
        _ = self._copy  # a worker may answer with objects of its classes, in an `info`
        return StoredEnv, (self._id, self._source, False, False)

    def __deepcopy__(self, memo: Any) -> "StoredEnv":
        return self  # each wrapper copies the env's spec

    def __repr__(self) -> str:
        return self._id

    def exists(self) -> bool:
        """Return whether the pickle can still be read."""
        return isinstance(self._source, bytes) or self._source.exists()

    def save(self, file: Path) -> None:
        """Write the pickle to a file, unless that is there."""
        if file.exists():
            return
        file.parent.mkdir(exist_ok=True)
        if isinstance(self._source, Path):
            with contextlib.suppress(OSError):  # a sweep's jobs share one copy of the env's data
                os.link(self._source, file)
                return
        with replacing(file) as partial:
            partial.write_bytes(self._content())


@contextlib.contextmanager
def registered(make_env: Any, key: str) -> Iterator[str]:
    """Copy a class or a factory as it is now, and yield an id that makes it inside the block."""
    name = _name_of(make_env)
    try:
        digest, imports = fingerprint(make_env)
        content = pickling.dumps(make_env) + f"\n{json.dumps(imports)}".encode()
    except Exception as error:
        cause = error if isinstance(error, UsageError) else describe_error(error)
        raise UsageError(f"{key}={name} cannot be saved with its run: {cause}") from error
    env_id = f"{name}-{digest[:8]}"
    gym.registry[env_id] = EnvSpec(env_id, StoredEnv(env_id, content, is_new=True))
    try:
        yield env_id
    finally:
        gym.registry.pop(env_id, None)
        pickling.unload(_module_name(env_id))


def register(env_id: str, source: Path) -> None:
    """Let the id make envs from a pickle. They start from a new copy, with its globals as saved."""
    gym.registry[env_id] = EnvSpec(env_id, StoredEnv(env_id, source))


def find(env_id: str) -> StoredEnv | None:
    """Return the entry point of an id, if it is one of these."""
    entry = getattr(gym.registry.get(env_id), "entry_point", None)
    return entry if isinstance(entry, StoredEnv) else None


def is_usable(env_id: str) -> bool:
    """Return whether the id is registered, and not by a file that has gone since."""
    env = find(env_id)
    return env.exists() if env else env_id in gym.registry


def _module_name(env_id: str) -> str:
    return env_id.replace("-", "_")


def _name_of(make_env: Any) -> str:
    while isinstance(make_env, functools.partial):
        make_env = make_env.func
    name = getattr(make_env, "__name__", type(make_env).__name__)
    if name == "<lambda>":  # the env's class that it calls says more
        used = [make_env.__globals__.get(each) for each in make_env.__code__.co_names]
        classes = [each for each in used if isinstance(each, type) and issubclass(each, gym.Env)]
        name = next((c.__name__ for c in classes if not issubclass(c, gym.Wrapper)), "env")
    return re.sub(r"\W", "_", name, flags=re.ASCII)[:60]
