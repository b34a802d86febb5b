"""Runs a function in a process of its own, with a connection to it. Every worker starts here.

The process is a fresh interpreter: a fork is unsafe beside threads, and multiprocessing's spawn
would run the user's script again.
"""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from multiprocessing import connection
from multiprocessing.connection import Connection
from typing import Any

from runner.core import signals

# Otherwise each of several processes would start a thread per core.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

_PROGRAM = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import _serve; _serve()"
_FROM_SCHEDULERS = (signal.SIGTERM, *signals.NOTICES)  # which go to each process of a job


class Worker:
    """Calls `main(parent)` in a new process, which imports what this one can.

    `options` are those of `subprocess.Popen`. A worker with a session of its own, which Ctrl-C
    misses, also leaves a scheduler's signals to this process, from its first instant.
    """

    def __init__(self, main: "Callable[[Parent], None]", **options: Any) -> None:
        # The second pipe carries nothing. It closes however this process ends.
        (self.connection, line), (self._lifeline, lifeline) = (multiprocessing.Pipe() for _ in "12")
        ends = [line.fileno(), lifeline.fileno()]
        if sys.platform == "win32":
            for end in ends:
                os.set_handle_inheritable(end, True)
            options["startupinfo"] = subprocess.STARTUPINFO(lpAttributeList={"handle_list": ends})
        else:
            options["pass_fds"] = ends
        with line, lifeline, signals.blocked(_FROM_SCHEDULERS):
            command = [sys.executable, "-P", "-u", "-c", _PROGRAM, *map(str, ends + sys.path)]
            self.process = subprocess.Popen(command, **options)
        self.send(main)

    def send(self, message: Any) -> None:
        """Send a message. If the process has died, the next attempt to receive says so."""
        with contextlib.suppress(OSError):
            self.connection.send(message)

    def is_alive(self) -> bool:
        """Return whether it can still be given work."""
        return not self.connection.closed and self.process.poll() is None

    def hang_up(self) -> None:
        """End its messages, which tells it to finish and exit."""
        self.connection.close()
        self._lifeline.close()

    def close(self, seconds: float | None) -> str:
        """Hang up, kill it unless it exits in time, and return how it ended, in words."""
        self.hang_up()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        if self.process.poll() != 0:
            _kill(self.process.pid)
            self.process.kill()
        if (status := self.process.wait()) >= 0:
            return f"exited with status {status}"
        return f"got {({each.value: each.name for each in signal.Signals}).get(-status, -status)}"


class Parent:
    """A worker's end of the connection."""

    def __init__(self, line: Connection, lifeline: Connection) -> None:
        self.connection, self._lifeline = line, lifeline

    def messages(self) -> Iterator[Any]:
        """Yield each message, until the parent hangs up or dies."""
        with contextlib.suppress(EOFError, OSError):
            while True:
                yield self.connection.recv()

    def exit_without_it(self, seconds: float, warn: Callable[[], None] = lambda: None) -> None:
        """Once the parent has hung up or died: call `warn`, and exit after `seconds` at most."""

        def watch() -> None:
            connection.wait([self._lifeline])
            warn()
            time.sleep(seconds)
            _kill(os.getpid())
            os._exit(1)

        threading.Thread(target=watch, daemon=True).start()


def _kill(pid: int) -> None:
    """Kill a worker that leads a process group, with all that it has started."""
    if hasattr(os, "killpg"):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)


def _serve() -> None:
    if sys.platform != "win32":
        if os.getsid(0) == os.getpid():
            signals.leave_to_parent()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _FROM_SCHEDULERS)
    kind = getattr(connection, "PipeConnection", Connection)  # Windows has its own
    handles, sys.argv[1:] = list(map(int, sys.argv[1:3])), []
    for handle in handles:
        getattr(os, "set_handle_inheritable", os.set_inheritable)(handle, False)
    parent = Parent(*map(kind, handles))
    if main := next(parent.messages(), None):
        main(parent)
