"""Keys that were added after a config was saved.

Such a key has a Python default, which is the behaviour before it existed and never changes. The
YAML holds today's advice, which may differ. So a saved config needs no migration.
"""

import copy
import functools
import importlib
from collections.abc import Iterable
from typing import Any

from runner.config import schema
from runner.core.settings import defaults_of
from runner.core.trees import keys_of

# The package whose classes take each section's keys. A user's class passes them on to these.
_PACKAGES = {
    "policy": "runner.policies",
    "trainer": "runner.training",
    "collector": "runner.envs",
    "buffer": "runner.data",
    "wrapper": "runner.envs",
    "tracker": "runner.tracking",
}
_NAMED = ("wrapper", "tracker")  # their keys are GROUP.NAME.KEY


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
    package = importlib.import_module(_PACKAGES[group])
    targets = (getattr(package, name) for name in package.__all__)
    return {key: value for each in targets for key, value in defaults_of(each).items()}


def later_keys(config: dict[str, Any], saved: dict[str, Any]) -> dict[str, Any]:
    """Return the keys of `config` that `saved` is too old to have, with their Python defaults."""
    known = keys_of(saved)
    absent = sorted(keys_of(config) - known)
    return python_defaults(key for key in absent if key.rpartition(".")[0] in {"", *known})
