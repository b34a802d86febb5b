"""When a checkpoint is due between the ends of epochs."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

# Trackers get only the points that a checkpoint covers, since a kill would undo the others.
POINT_WAITS = 7.0  # seconds at most; the trackers' process may take 5 more
TRAINING_WAITS = 60.0
MOST_SHARE = 0.05  # of the run's time, however long that makes both wait


class SaveClock:
    """Sets the time by which the run should have been saved again, on `time.perf_counter`."""

    def __init__(self, step: int, *, is_tracked: bool) -> None:
        self._is_tracked, self._saved_step = is_tracked, step
        self._saved_at = self._earliest = time.perf_counter()
        self._point_at = math.inf  # of the oldest that no checkpoint covers
        self.advance_seconds = self._test_seconds = 0.0  # as the last one took

    @property
    def deadline(self) -> float:
        wanted = min(self._point_at + POINT_WAITS, self._saved_at + TRAINING_WAITS)
        return max(wanted, self._earliest)

    def note_point(self) -> None:
        """Note that a point has been logged."""
        if self._is_tracked:
            self._point_at = min(self._point_at, time.perf_counter())

    def is_due(self, step: int, *, before_test: bool) -> bool:
        """Return whether the next test or advance would pass the deadline. Neither can be split."""
        now, takes = (
            time.perf_counter(),
            self._test_seconds if before_test else self.advance_seconds,
        )
        return step != self._saved_step and now >= self._earliest and now + takes > self.deadline

    @contextmanager
    def testing(self) -> Iterator[None]:
        """Time a test."""
        began = time.perf_counter()
        yield
        self._test_seconds = time.perf_counter() - began

    @contextmanager
    def saving(self, step: int) -> Iterator[None]:
        """Time a checkpoint, and start both waits anew."""
        began = time.perf_counter()
        yield
        self._saved_step, self._saved_at, self._point_at = step, time.perf_counter(), math.inf
        self._earliest = began + (self._saved_at - began) / MOST_SHARE
