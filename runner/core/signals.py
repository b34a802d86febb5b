"""The answer to Ctrl-C and SIGTERM.

The process that the user started answers them, at a point where it can save its work. A second
Ctrl-C insists. Its workers let them pass, since it needs them in order to save.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM, raised once the run or the sweep has been saved."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.exit_status = 128 + number


class Interrupts:
    """Notes a signal in `pending` and calls `on_signal`, in place of stopping the process."""

    def __init__(self, on_signal: Callable[[], None] = lambda: None) -> None:
        self.pending = 0  # the signal's number
        self._on_signal = on_signal

    def check(self) -> None:
        """Raise Interrupted if a signal has come."""
        if self.pending:
            raise Interrupted(self.pending)

    def receive(self, number: int, frame: object = None) -> None:
        """Handle a signal. Schedulers repeat SIGTERM, and mean no more by it."""
        if number == signal.SIGINT:
            self.check()
        self.pending = number
        self._on_signal()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Receive the signals inside the block, if this is the main thread."""
        numbers = _STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.signal(number, self.receive) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


def leave_to_parent() -> None:
    """Ignore both signals from now on. Unlike SIG_IGN, this is not inherited."""
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: None)


def stop_at_first_sigterm() -> None:
    """Raise KeyboardInterrupt at the first SIGTERM, and leave Ctrl-C to the sweep's process."""

    def stop(*_: object) -> None:
        # The scheduler, the worker and this process may each send one, all for one reason.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise KeyboardInterrupt

    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    signal.signal(signal.SIGTERM, stop)
    # SLURM sends SIGUSR2 ahead of a time-out.
    signal.signal(signal.SIGUSR2, lambda *_: signal.raise_signal(signal.SIGTERM))


@contextmanager
def ctrl_c_blocked() -> Iterator[None]:
    """Block Ctrl-C inside, so that a process which starts there outlives it."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
