"""The callback that ends a trial's run once it has fallen behind."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from runner.core.goal import Direction, Goal

if TYPE_CHECKING:
    from runner.training.callbacks import Run


def is_behind(bars: Sequence[float | None], epoch: int, best: float | None, goal: Goal) -> bool:
    """Return whether the best score so far is worse than this epoch's bar."""
    bar = bars[epoch] if epoch < len(bars) else None
    return bar is not None and best is not None and goal.merit(best) < goal.merit(bar)


class Pruner:
    """Stops a run whose best score falls short of a bar.

    `bars` has, for each epoch, the score to have reached by its end, or None.
    """

    def __init__(self, *, bars: list[float | None], mode: Direction = "max") -> None:
        self._bars, self._goal, self._testing = bars, Goal(mode=mode), False

    def before_test(self, run: "Run") -> None:
        self._testing = True

    def should_stop(self, run: "Run") -> bool:
        tested, self._testing = self._testing, False
        return tested and is_behind(self._bars, run.epoch, run._best_score, self._goal)

    def state_dict(self) -> dict[str, Any]:
        return {"testing": self._testing}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._testing = state["testing"]
