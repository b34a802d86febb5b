"""The loop's own state."""

import logging
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field

from runner.core.goal import RETURN

log = logging.getLogger(__name__)


@dataclass
class Progress:
    """What the loop has logged, tested and found best.

    What is due follows from it, so a resume needs no special case.
    """

    logged_step: int = 0
    tested_step: int | None = None
    stopped: bool = False  # by a callback
    best_step: int | None = None
    best_return: float | None = None
    train_return: float | None = None
    test_returns: list[float] = field(default_factory=list)
    test_lengths: list[int] = field(default_factory=list)
    train_seconds: float = 0.0
    resume_exact: bool = True
    metrics_bytes: int = 0
    inexact_reasons: list[str] = field(default_factory=list)
    logged_names: list[str] = field(default_factory=list)  # by callbacks, at `logged_step`
    announced_step: int | None = None  # of the last test that `before_test` was called for
    ended_early: bool = False  # the last test came before its epoch's end, since the run was over
    best_metric: str = RETURN
    best_score: float | None = None  # that metric at `best_step`; `best_return` is the return there
    pending_score: float | None = None  # its newest value in the epoch that is under way
    tested_score: float | None = None  # its value at `tested_step`
    highest_return: float | None = None  # of any test
    logged_seconds: float | None = None  # `train_seconds` at `logged_step`

    def __post_init__(self) -> None:
        if self.highest_return is None and self.best_return is not None:  # a checkpoint of format 1
            self.highest_return = self.best_score = self.best_return
            self.tested_score = statistics.fmean(self.test_returns) if self.test_returns else None

    def end_stretch(self, step: int) -> float | None:
        """Note a log point, and return the steps per second of training since the one before."""
        before = self.logged_seconds if self.logged_step else 0.0
        steps, self.logged_step = step - self.logged_step, step
        self.logged_seconds = self.train_seconds
        if before is None or self.train_seconds <= before:
            return None
        return steps / (self.train_seconds - before)

    def mark_inexact(self, reasons: Iterable[str]) -> None:
        """Note why the run may no longer equal one that was never interrupted."""
        reasons = list(dict.fromkeys(reasons))
        if reasons:
            self.resume_exact = False
            self.inexact_reasons = list(dict.fromkeys(self.inexact_reasons + reasons))
            log.warning("This resume is not exact: %s.", "; ".join(reasons))
