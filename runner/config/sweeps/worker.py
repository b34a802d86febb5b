"""What a launcher runs: it hands one job to a process of its own, and notes how that ends.

A launcher gives up the whole sweep when one of its workers dies. So the workers stay out of
harm's way, and a crash or the out-of-memory killer meets the job's process instead. That process
serves one job after another, so torch is imported once.
"""

import atexit
import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock, Timeout

from runner.config.sweeps.folder import ENDED, JobFiles, Note, SweepFolder
from runner.errors import UsageError
from runner.subprocesses import ONE_THREAD, environment

GRACE = 120.0  # seconds in which a job that was told to stop may save


@dataclass(frozen=True)
class Order:
    """All that a job's process is told, beside the job's number."""

    module: str  # the program that trains
    sweep: Path
    project: Path
    logged: bool  # whether output goes to the job's log, or to the terminal
    slots: int  # jobs that the user wants at a time, even on fewer cores
    owner: int | None  # the sweep's process, where workers must not outlive it


@dataclass(frozen=True)
class Task:
    order: Order

    def __call__(self, config: Any) -> None:
        sweep = SweepFolder(self.order.sweep)
        job = sweep.job(config.job)
        if not job.is_planned():
            raise UsageError(f"A worker cannot see {sweep.path}. Put it on a shared file system.")
        if self.order.owner:
            depend_on(self.order.owner)
        # A job may have been sent twice, by a requeue or a resume. Only one worker takes it up.
        with contextlib.suppress(Timeout), FileLock(job.lock_file, timeout=1):
            if not (sweep.stop_file.exists() or job.state() in ENDED or job.is_training()):
                job.write_note(Note("running"))
                job.write_note(_process_for(self.order, job).do(job, sweep.stop_file))


class _JobProcess:
    def __init__(self, order: Order, first_job: JobFiles) -> None:
        self.made_for = order, dict(os.environ)
        self._order = order
        self._line, theirs = multiprocessing.Pipe()
        with contextlib.ExitStack() as stack:
            stack.callback(theirs.close)
            log = stack.enter_context(first_job.log_file.open("ab")) if order.logged else None
            self._child = subprocess.Popen(
                [sys.executable, "-m", order.module, str(theirs.fileno())],
                cwd=order.project,
                env=environment() | ONE_THREAD,  # torch's count comes from the job's config
                stdin=subprocess.DEVNULL if order.logged else None,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
            )

    def is_alive(self) -> bool:
        return not self._line.closed and self._child.poll() is None

    def do(self, job: JobFiles, stop_file: Path) -> Note:
        told = False
        try:
            with contextlib.suppress(EOFError, OSError):
                self._line.send((self._order, job.number))
                while not self._line.poll(0.2) and self._child.poll() is None:
                    if not told and (told := stop_file.exists()):
                        self._child.terminate()
                if self._line.poll():
                    note, goes_on = self._line.recv()
                    if not goes_on:
                        self.close()
                    return Note(**note)
        except BaseException:  # such as submitit's exit for a requeue
            self.close()
            raise
        self.close()
        status = self._child.returncode
        how = f"got {_signal_name(-status)}" if status < 0 else f"exited with status {status}"
        return Note("interrupted") if told else Note("killed", f"its process {how}")

    def close(self) -> None:
        """At the end of its input, it saves any run that it has, and exits."""
        self._line.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(GRACE)
        self._child.kill()
        self._child.wait()


def _signal_name(number: int) -> str:
    return signal.Signals(number).name if number in list(signal.Signals) else f"signal {number}"


_process: _JobProcess | None = None
_owners: set[int] = set()


def _process_for(order: Order, job: JobFiles) -> _JobProcess:
    global _process
    # Ray gives each task its GPUs through the environment.
    if (
        _process is None
        or not _process.is_alive()
        or _process.made_for != (order, dict(os.environ))
    ):
        close_process()
        _process = _JobProcess(order, job)
    return _process


@atexit.register
def close_process() -> None:
    if _process is not None:
        _process.close()


def depend_on(owner: int) -> None:
    """The sweep's process answers Ctrl-C and SIGTERM. If it is killed, the job saves and stops."""
    if owner in _owners:
        return
    _owners.add(owner)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # When one worker dies, joblib kills the others' jobs as they save. SIG_IGN would be inherited.
    signal.signal(signal.SIGTERM, lambda *_: None)

    def watch() -> None:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(owner)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.3)
        os._exit(1)  # which ends the input of the job's process

    threading.Thread(target=watch, daemon=True).start()
