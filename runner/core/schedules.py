"""Rates as functions of the step: a number, or text such as lin_1_to_0.05_over_10%."""

import math
import re
from dataclasses import dataclass

_SYNTAX = re.compile(
    r"(?P<shape>lin|cos|exp)_(?P<start>.+?)(?:_to_(?P<end>.+?))?(?:_over_(?P<span>.+?)(?P<share>%)?)?"
)
_EXPECTED = "expected a number or a schedule, such as lin_3e-4 or lin_1_to_0.05_over_10%"


@dataclass(frozen=True)
class Schedule:
    """Moves from `start` to `end` over `span`, and then stays there."""

    start: float
    end: float
    shape: str = "lin"
    span: float = 1.0
    span_is_share: bool = True  # of the run's budget; otherwise `span` counts steps

    @classmethod
    def parse(cls, value: "Schedule | float | str") -> "Schedule":
        """Return the schedule that a number or a text stands for."""
        if isinstance(value, Schedule):
            return value
        match = _SYNTAX.fullmatch(value) if isinstance(value, str) else None
        if match is None:
            return cls(_number(value), _number(value))
        if "_" in match["start"] + (match["end"] or ""):
            raise ValueError(_EXPECTED)  # Python would read the numbers in lin_1_0.1 as 10.1
        start, end = _number(match["start"]), _number(match["end"] or 0)
        span = _number(match["span"] or 1) / (100 if match["share"] else 1)
        if span <= 0:
            raise ValueError("a schedule's span must be above 0")
        if match["shape"] == "exp" and min(start, end) <= 0:
            raise ValueError("an exp schedule needs both ends above 0, as in exp_1e-3_to_1e-5")
        if match["shape"] == "exp" and not 0 < end / start < math.inf:
            raise ValueError("an exp schedule's ends are too far apart")
        return cls(start, end, match["shape"], span, not match["span"] or bool(match["share"]))

    @property
    def constant(self) -> bool:
        return self.start == self.end

    def __call__(self, step: int, total_steps: int) -> float:
        progress = step / (self.span * total_steps if self.span_is_share else self.span)
        if progress >= 1:
            return self.end
        if self.shape == "exp":
            return float(self.start * (self.end / self.start) ** progress)
        if self.shape == "cos":
            progress = (1 - math.cos(math.pi * progress)) / 2
        return self.start + (self.end - self.start) * progress


def _number(value: float | str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise ValueError(_EXPECTED) from None
    if isinstance(value, bool) or not math.isfinite(number):
        raise ValueError(_EXPECTED)
    return number
