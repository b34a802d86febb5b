"""The answer to Ctrl-C, SIGTERM, and the SIGUSR1 or SIGUSR2 that a scheduler sends ahead of it.

The process that the user started answers them, at a point where it can save its work. A second
Ctrl-C insists. Its workers let them pass, since it needs them in order to save.
"""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# Warnings of a time-out. Windows has neither.
NOTICES = tuple(each for each in signal.Signals if each.name in ("SIGUSR1", "SIGUSR2"))


class Interrupted(KeyboardInterrupt):
    """A signal to stop, raised once the run or the sweep has been saved."""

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
        with _handled(_ours(), self.receive):
            yield


def _ours() -> list[int]:
    """A notice stays with a program that has its own use for it, as submitit has."""
    unused = [number for number in NOTICES if signal.getsignal(number) == signal.SIG_DFL]
    return [*_STOP_SIGNALS, *unused]


@contextmanager
def _handled(numbers: Iterable[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, usual in before.items():
            signal.signal(number, usual)


@contextmanager
def notices_put_off() -> Iterator[list[int]]:
    """Yield a list that gathers the notices which come. The first is raised again at the end."""
    come: list[int] = []
    restorable = [number for number in NOTICES if signal.getsignal(number) is not None]
    with _handled(restorable, lambda number, _: come.append(number)):
        yield come
    if come:
        signal.raise_signal(come[0])


def leave_to_parent() -> None:
    """Ignore these signals from now on. Unlike SIG_IGN, this is not inherited."""
    for number in _ours():
        signal.signal(number, lambda *_: None)


def stop_at_first_sigterm() -> None:
    """Raise KeyboardInterrupt at the first SIGTERM, and leave Ctrl-C to the sweep's process."""

    def stop(*_: object) -> None:
        # The scheduler, the worker and this process may each send one, all for one reason.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise KeyboardInterrupt

    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    signal.signal(signal.SIGTERM, stop)
    for number in NOTICES:
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGTERM))


@contextmanager
def ctrl_c_blocked() -> Iterator[None]:
    """Block Ctrl-C inside, so that a process which starts there outlives it."""
    with blocked([signal.SIGINT]):
        yield


@contextmanager
def blocked(numbers: Iterable[int]) -> Iterator[None]:
    """Keep these signals waiting inside. A process that starts there has them blocked too."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
