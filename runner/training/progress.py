"""The loop's own state."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field

log = logging.getLogger(__name__)


@dataclass
class Progress:
    """What is due follows from it, so a resume needs no special case."""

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

    def doubt(self, reasons: Iterable[str]) -> None:
        """Note why the run may no longer equal one that was never interrupted."""
        reasons = list(dict.fromkeys(reasons))
        if reasons:
            self.resume_exact = False
            self.inexact_reasons = list(dict.fromkeys(self.inexact_reasons + reasons))
            log.warning("This resume is not exact: %s.", "; ".join(reasons))
