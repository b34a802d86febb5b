"""The callback that ends a trial's run once it has fallen behind."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from runner.training.callbacks import Run


def is_behind(bars: Sequence[float | None], epoch: int, best_return: float) -> bool:
    bar = bars[epoch] if epoch < len(bars) else None
    return bar is not None and best_return < bar


class Pruner:
    """`bars` has, for each epoch, the test return to have reached by its end, or None."""

    def __init__(self, *, bars: list[float | None]) -> None:
        self._bars, self._best, self._testing = bars, -math.inf, False

    def before_test(self, run: "Run") -> None:
        self._testing = True

    def on_best(self, run: "Run", test_return: float) -> None:
        self._best = test_return

    def should_stop(self, run: "Run") -> bool:
        tested, self._testing = self._testing, False
        return tested and is_behind(self._bars, run.epoch, self._best)

    def state_dict(self) -> dict[str, Any]:
        return {"best": self._best, "testing": self._testing}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._best, self._testing = state["best"], state["testing"]
