"""What the processes that the runner starts inherit from it."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator

# Otherwise each of several processes would start a thread per core.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def environment() -> dict[str, str]:
    """In it, a process imports what this one can, the user's own modules included."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}


@contextlib.contextmanager
def ctrl_c_blocked() -> Iterator[None]:
    """A process that starts inside outlives a Ctrl-C, so that the run can still be saved."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
