"""Keys that were added after a config was saved.

Such a key has a Python default, which is the behaviour before it existed and never changes. The
YAML holds today's advice, which may differ. So a saved config needs no migration.
"""

import copy
import functools
import importlib
import inspect
import logging
from collections.abc import Iterable
from typing import Any

from runner.config import schema
from runner.core.settings import defaults_of
from runner.core.trees import keys_of

log = logging.getLogger(__name__)

# The package whose classes take each section's keys. A user's class passes them on to these.
_PACKAGES = {
    "policy": "runner.policies",
    "trainer": "runner.training",
    "collector": "runner.envs",
    "buffer": "runner.data",
    "wrapper": "runner.envs",
    "reward": "runner.rewards",
    "tracker": "runner.tracking",
}
_NAMED = ("wrapper", "reward", "tracker")  # their keys are GROUP.NAME.KEY


def python_defaults(keys: Iterable[str]) -> dict[str, Any]:
    """Return the Python default of each of these dotted keys that has one."""
    found = {}
    for key in keys:
        *parents, name = key.split(".")
        group = parents[0] if parents else ""
        if len(parents) == bool(group) + (group in _NAMED) and name in _defaults_in(group):
            found[key] = copy.deepcopy(_defaults_in(group)[name])
    return found


@functools.cache
def _defaults_in(group: str) -> dict[str, Any]:
    if group in schema.SECTIONS:
        return defaults_of(schema.SECTIONS[group])
    if group not in _PACKAGES:
        return {}
    package = vars(importlib.import_module(_PACKAGES[group]))
    # The names that load lazily have no later keys, and would make a report wait for torch.
    targets = (package[name] for name in package["__all__"] if name in package)
    return {key: value for each in targets for key, value in defaults_of(each).items()}


def later_keys(config: dict[str, Any], saved: dict[str, Any]) -> dict[str, Any]:
    """Return the keys of `config` that `saved` is too old to have, with their Python defaults."""
    known = keys_of(saved)
    # A config of any age lacks these unless they are given.
    absent = sorted(keys_of(config) - known - schema.ONLY_IF_GIVEN - {"env.curriculum"})
    return python_defaults(key for key in absent if key.rpartition(".")[0] in {"", *known})


def left_to_python(policy: Any, section: dict[str, Any]) -> tuple[str, ...]:
    """Return the later keys that are null in a policy's section, and that it can do without.

    A user's class inherits these from a family's file, but may not take them, or may have had a
    setting of the same name before, with a default of its own.
    """
    inits = (vars(base).get("__init__") for base in getattr(policy, "__mro__", ())[:-1])
    signatures = [inspect.signature(init).parameters for init in inits if init]
    left = []
    for name in (key for key in _defaults_in("policy") if section.get(key, True) is None):
        defaults = [each[name].default for each in signatures if name in each]
        if all(default is not inspect.Parameter.empty for default in defaults):
            left.append(name)
            if defaults and defaults[0] is not None:
                _say_once(
                    f"policy.{name} is null, so {policy.__name__} keeps its own default, "
                    f"{defaults[0]!r}. Put that in its YAML file to have it saved with the run."
                )
    return tuple(left)


@functools.cache
def _say_once(message: str) -> None:
    log.warning(message)
