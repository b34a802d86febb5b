"""The metric that a run is judged by."""

import math
from collections.abc import Collection
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from runner.core.errors import suggest
from runner.core.settings import check_value

RETURN = "test/return"
HIGHER_IS_BETTER = (RETURN, "train/return", "test/success_rate", "train/success_rate")
MetricName = Annotated[str, Field(min_length=1)]
Direction = Literal["max", "min"]


class Goal(NamedTuple):
    """A metric, and whether higher or lower is better."""

    metric: str = RETURN
    mode: Direction = "max"

    @classmethod
    def of(cls, trainer: dict[str, Any]) -> "Goal":
        """Return the goal in a config's section `trainer`."""
        return cls(
            check_value(MetricName, trainer.get("best_metric", RETURN), "trainer.best_metric"),
            check_value(Direction, trainer.get("best_mode", "max"), "trainer.best_mode"),
        )

    @property
    def needs_tests(self) -> bool:
        return self.metric.startswith("test/")

    def merit(self, score: float | None) -> float:
        """Return a number that is higher for a better score, and lowest for none."""
        if score is None:
            return -math.inf
        return score if self.mode == "max" else -score


def suggest_metric(name: str, known: Collection[str]) -> str:
    """Return a sentence that offers a known metric: test/info/cost for cost, or the nearest."""
    whole = [each for each in known if each.endswith(f"/{name}")]
    return f"Did you mean {min(whole)}?" if whole else suggest(name, known)
