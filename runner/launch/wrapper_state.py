"""What a saved agent's wrappers had learnt, and warnings where that cannot be put back."""

import logging
from typing import Any, NamedTuple

from runner.envs.pools.base import Pool
from runner.envs.statistics import Statistics, fits
from runner.launch.saved import SavedRun
from runner.runs.archive import load_tree

log = logging.getLogger(__name__)

CURE = "policy.normalize_obs=true scales observations inside the agent, and needs no wrapper."


class WrapperState(NamedTuple):
    """The first training env's wrappers, as they were when the agent was saved."""

    statistics: Statistics
    changed: dict[str, list[str]]  # other attributes of the project's observation wrappers

    def of_observations(self) -> dict[str, Any]:
        """Return the statistics but for those of rewards, as lists and numbers."""
        return {
            name: {field: value.tolist() for field, value in held.items()}
            for name, held in self.statistics.items()
            if not name.startswith("NormalizeReward.")
        }


def load(run: SavedRun, which: str = "best") -> WrapperState:
    """Return it for a run's `best` or `last` agent. An earlier version's file has none."""
    saved = load_tree(run.file(which), only=("agent",))["agent"].get("wrappers") or {}
    return WrapperState(saved.get("statistics", {}), saved.get("changed", {}))


def warn_of_what_starts_afresh(saved: WrapperState, envs: Pool) -> None:
    """Warn of each wrapper of these envs that may show the agent another scale than it knows."""
    for name, present in envs.statistics.items():
        if not fits(saved.statistics, name, present):
            log.warning(
                f"{name.partition('.')[0]} starts its running statistics afresh here, since none "
                f"were saved with this agent. So its scale is not that of training. {CURE}"
            )
    for name in sorted(saved.changed.keys() & set(envs.observation_wrappers)):
        changed = ", ".join(saved.changed[name])
        log.warning(
            f"{name} starts afresh here, though training changed its {changed}. If it scales "
            f"observations by that, the agent sees another scale than in training. {CURE}"
        )


def warn_of_scaled_inputs(run: SavedRun, which: str = "best") -> None:
    """Warn if the agent must be given observations on a scale that a new wrapper would not have."""
    state, wrappers = load(run, which), run.config()["wrapper"].values()
    names = {name.partition(".")[0] for name in state.of_observations()}
    # An earlier version's file does not tell.
    if any(str(each.get("_target_")).endswith(".NormalizeObservation") for each in wrappers):
        names.add("NormalizeObservation")
    cure = "An export writes its statistics as JSON. " if state.of_observations() else ""
    for name in sorted(names | state.changed.keys()):
        log.warning(
            f"This agent takes observations as {name} gave them in training, and that wrapper's "
            f"state is no part of it. A new one may give another scale. {cure}{CURE}"
        )
