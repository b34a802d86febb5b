"""Overrides on top of a saved config, and which of them a resume can take."""

import copy
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from runner.config import passwords
from runner.config.later_keys import python_defaults
from runner.config.messages import keys_of, unknown_key
from runner.config.overrides import quoted
from runner.errors import UsageError
from runner.schedules import Schedule

# A new value would rewrite the past: the count of updates, the stored rewards, the held-out rows.
_FIXED = tuple(
    f"trainer.{name}"
    for name in ("_target_", "warmup_steps", "update_per_step", "reward_metric", "held_out")
)
_FREE = ("trainer.", "engine.", "callbacks", "device", "dataset", "env.restore")


def apply(config: dict[str, Any], overrides: Sequence[str]) -> dict[str, tuple[Any, Any]]:
    """Change `config`, and return the old and the new value of each key that has changed."""
    try:
        parsed = OverridesParser.create().parse_overrides([quoted(word) for word in overrides])
    except HydraException as error:
        raise UsageError(
            f"Overrides are written KEY=VALUE: {str(error).splitlines()[0]}"
        ) from error
    changes = {}
    for override in parsed:
        key, known = override.key_or_group, set(keys_of(config))
        if override.is_sweep_override():
            raise UsageError(f"{override.input_line}: a saved run takes one value for each key.")
        adds = override.is_add() or override.is_force_add()
        later = {} if key in known else python_defaults([key])
        if key not in {*known, *later, "preset", "experiment"} and not adds:
            raise UsageError(unknown_key(key, known))
        *parents, name = key.split(".")
        section = config
        for parent in parents:
            if not isinstance(section.get(parent), dict):
                section[parent] = {}
            section = section[parent]
        old = copy.deepcopy(section.get(name, later.get(key)))
        section[name] = None if override.is_delete() else override.value()
        section[name] = passwords.map_texts(passwords.resolved, section[name], key)
        if passwords.stripped(section[name]) != passwords.stripped(old):
            changes[key] = (old, section[name])
    return changes


def check_resumable(changes: dict[str, tuple[Any, Any]]) -> None:
    for key, values in changes.items():
        rate = key.startswith("policy.") and all(map(_is_rate, values))
        if key in _FIXED or not (rate or key.startswith(_FREE)):
            raise UsageError(
                f"{key} cannot change in a resume. Leave it out, or start a new run. A resume may "
                "change the budget, the tests, the engine, callbacks, and rates such as policy.lr."
            )


def _is_rate(value: Any) -> bool:
    try:
        return value is None or bool(Schedule.parse(value))
    except ValueError:
        return False
