"""Overrides on top of a saved config, and which of them a resume can take."""

import logging
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from runner.config.later_keys import python_defaults
from runner.config.messages import unknown_key
from runner.config.overrides import quoted
from runner.config.passwords import from_environment
from runner.config.schema import Config
from runner.core import trees
from runner.core.errors import UsageError
from runner.core.schedules import Schedule

log = logging.getLogger(__name__)

# A new value would rewrite the past: the count of updates, the stored rewards, the held-out rows,
# the choice of the best checkpoint.
_FIXED = (
    *("trainer._target_", "trainer.warmup_steps", "trainer.update_per_step"),
    *("trainer.reward_metric", "trainer.held_out", "trainer.best_metric", "trainer.best_mode"),
)
_FREE = (
    *("trainer.", "engine.", "callbacks", "device", "dataset", "columns"),
    *("env.restore", "env.curriculum"),
)


def apply(config: Config, overrides: Sequence[str]) -> tuple[Config, dict[str, tuple[Any, Any]]]:
    """Return the new config, and the old and the new value of each key that has changed."""
    try:
        parsed = OverridesParser.create().parse_overrides([quoted(word) for word in overrides])
    except HydraException as error:
        raise UsageError(
            f"Overrides are written KEY=VALUE: {str(error).splitlines()[0]}"
        ) from error
    changes = {}
    for override in parsed:
        key, known = override.key_or_group, trees.keys_of(config)
        if override.is_sweep_override():
            raise UsageError(f"{override.input_line}: a saved run takes one value for each key.")
        adds = override.is_add() or override.is_force_add()
        later = {} if key in known else python_defaults([key])
        if key not in {*known, *later, "preset", "experiment"} and not adds:
            raise UsageError(unknown_key(key, known))
        old = dict(trees.walk(config)).get(key, later.get(key))
        new = None if override.is_delete() else from_environment(override.value(), key)
        config = trees.with_values(config, {key: new})
        if new != old:
            changes[key] = (old, new)
    return config, changes


def check_resumable(changes: dict[str, tuple[Any, Any]]) -> None:
    """Refuse any change that a resume cannot take."""
    for key, values in changes.items():
        if key.startswith("env.curriculum") and values[1] is None:
            raise UsageError(
                f"{key} cannot be taken away in a resume, since the envs would keep its last "
                "value. Give it a number instead."
            )
        if key in ("trainer.test_max_steps", "trainer.episode_per_test"):
            log.warning(
                f"With a new {key}, later tests may not compare with the earlier ones, and the "
                "best checkpoint is chosen among all."
            )
        rate = key.startswith("policy.") and all(map(_is_rate, values))
        if key in _FIXED or not (rate or key.startswith(_FREE)):
            raise UsageError(
                f"{key} cannot change in a resume. Leave it out, or start a new run. A resume may "
                "change the budget, when and how long to test, the engine, callbacks, a "
                "curriculum, and rates such as policy.lr."
            )


def _is_rate(value: Any) -> bool:
    try:
        return value is None or bool(Schedule.parse(value))
    except ValueError:
        return False
