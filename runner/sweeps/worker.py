"""What a launcher runs: it hands one job to a process of its own, and notes how that ends.

A launcher gives up the whole sweep when one of its workers dies. So a worker trains in a child
process, and a crash or the out-of-memory killer ends only that. The child serves one job after
another, so torch is imported once.
"""

import atexit
import contextlib
import functools
import os
import subprocess
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import psutil
from filelock import FileLock, Timeout

from runner.core import signals
from runner.core.cores import USERS_THREADS
from runner.core.errors import UsageError
from runner.core.workers import ONE_THREAD, Worker
from runner.sweeps.folder import ENDED, JobFiles, JobStatus, SweepFolder
from runner.sweeps.job import GRACE, JobOptions, train_jobs


@dataclass(frozen=True)
class JobTask:
    """The function that a launcher calls for each job, in one of its workers."""

    options: JobOptions

    def __call__(self, config: Any) -> None:
        self.run(config.job)

    def run(self, number: int) -> None:
        """Train the job with this number, unless it has ended or another process has it."""
        sweep = SweepFolder(self.options.sweep)
        job = sweep.job(number)
        if not job.is_planned():
            raise UsageError(f"A worker cannot see {sweep.path}. Put it on a shared file system.")
        if self.options.owner:
            exit_with(self.options.owner)
        with (
            # submitit requeues at a notice, and SLURM then leaves the job only seconds to save.
            signals.notices_put_off() as notices,
            # A job may have been sent twice. Only one worker takes it up.
            contextlib.suppress(Timeout),
            FileLock(job.lock_file, timeout=1),
        ):
            if not (sweep.stop_file.exists() or job.state() in ENDED or job.is_training()):
                job.write_status(JobStatus("running"))
                process = _process_for(self.options, job)
                status = process.train(job, lambda: bool(notices) or sweep.stop_file.exists())
                job.write_status(status)


class _JobProcess(Worker):
    def __init__(self, options: JobOptions, first_job: JobFiles) -> None:
        self.made_for = options, dict(os.environ)
        self._options = options
        # A notebook's kernel asks all programs for colours, and a log would fill with redrawn bars.
        variables = {
            k: v for k, v in os.environ.items() if k != "FORCE_COLOR" or not options.logged
        }
        threads = variables.get("OMP_NUM_THREADS", "")
        variables[USERS_THREADS] = threads if options.threads is None else options.threads
        with first_job.log_file.open("ab") if options.logged else contextlib.nullcontext() as log:
            super().__init__(
                train_jobs,
                cwd=options.project,
                env=variables | ONE_THREAD,  # torch's count comes from the job's config
                stdin=subprocess.DEVNULL if options.logged else None,
                stdout=log,
                stderr=log,
            )

    def train(self, job: JobFiles, must_stop: Callable[[], bool]) -> JobStatus:
        """Wait until the job has ended, and have it save and stop once `must_stop` says so."""
        is_stopped = False
        try:
            self.send((self._options, job.number))
            with contextlib.suppress(EOFError, OSError):
                while not self.connection.poll(0.2) and self.is_alive():
                    if not is_stopped and must_stop():
                        is_stopped = True
                        self.process.terminate()
                if self.connection.poll():
                    status, is_reusable = self.connection.recv()
                    if not is_reusable:
                        self.close(GRACE)
                    return cast(JobStatus, status)
        except BaseException:  # such as a second Ctrl-C
            self.close(GRACE)
            raise
        how = self.close(GRACE)
        return JobStatus("interrupted") if is_stopped else JobStatus("killed", f"its process {how}")


_process: _JobProcess | None = None


def _process_for(options: JobOptions, job: JobFiles) -> _JobProcess:
    global _process
    # Ray gives each task its GPUs through the environment.
    if (
        _process is None
        or not _process.is_alive()
        or _process.made_for != (options, dict(os.environ))
    ):
        close_process()
        _process = _JobProcess(options, job)
    return _process


@atexit.register
def close_process() -> None:
    """Let this worker's job process save and exit."""
    if _process is not None:
        _process.close(GRACE)


@functools.cache  # once in each process
def exit_with(owner: int) -> None:
    """Leave signals to the sweep's process `owner`, and exit if it dies."""
    signals.leave_to_parent()  # when one worker dies, joblib kills the others' jobs as they save

    def watch() -> None:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(owner)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.3)
        os._exit(1)  # which ends the input of the job's process

    threading.Thread(target=watch, daemon=True).start()
