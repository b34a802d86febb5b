"""Ctrl-C and SIGTERM, held back until the run is at a point where it can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from runner.errors import Interrupted


class Interrupts:
    def __init__(self) -> None:
        self.pending = 0  # the signal's number

    def check(self) -> None:
        if self.pending:
            raise Interrupted(self.pending)

    def _receive(self, number: int, frame: FrameType | None) -> None:
        # A second Ctrl-C insists. Schedulers repeat SIGTERM, and mean no more by it.
        if self.pending and number == signal.SIGINT:
            raise Interrupted(number)
        self.pending = number

    @contextmanager
    def held(self) -> Iterator[None]:
        main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
        before = {number: signal.signal(number, self._receive) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
