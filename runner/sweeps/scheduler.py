"""Sees jobs through to their end, whatever becomes of the launcher's workers."""

import _thread
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from runner.core.errors import TrainingError, UsageError, describe_error
from runner.core.signals import Interrupts, ctrl_c_blocked
from runner.sweeps.folder import ENDED, JobFiles, JobStatus, SweepFolder
from runner.sweeps.launchers import Launcher

log = logging.getLogger(__name__)

_POLL = 0.25
_WIND_DOWN = 3.0  # seconds that a launcher gets to return, once all the jobs have stopped


class Scheduler:
    """Launches jobs, and launches again those that were killed or interrupted.

    `on_change` is called with a job and its status, at each change, and from another thread.
    """

    def __init__(
        self,
        folder: SweepFolder,
        launcher: Launcher,
        on_change: Callable[[JobFiles, JobStatus], None],
    ) -> None:
        self.launcher, self._on_change = launcher, on_change
        self._interrupts = Interrupts(on_signal=folder.stop_file.touch)
        self._watched: dict[JobFiles, JobStatus | None] = {}  # with what was last reported of each
        self._report_lock = threading.Lock()

    def run(self, jobs: Sequence[JobFiles], submit_limit: int | None = None) -> None:
        """Run the jobs that have not finished. Raise `Interrupted` after Ctrl-C or SIGTERM."""
        pending = [job for job in jobs if not job.is_finished()]
        for job in pending:
            if not job.is_busy():
                job.drop_status()
        limit = min(filter(None, [submit_limit, self.launcher.submit_limit, len(jobs) + 1]))
        stopped_at: dict[JobFiles, int] = {}
        with self._watching(pending):
            while pending and not self._interrupts.pending:
                idle = [job for job in pending if not job.is_busy()]
                room = limit - (len(pending) - len(idle))
                over = {job for job in idle if self._end_or_retry(job, stopped_at)}
                pending = [job for job in pending if job not in over]
                if batch := [job for job in idle if job not in over][: max(0, room)]:
                    self._launch(batch)
                elif pending:
                    time.sleep(_POLL)

    def _end_or_retry(self, job: JobFiles, stopped_at: dict[JobFiles, int]) -> bool:
        """Return whether a job has ended, or else mark it for another try.

        One that was killed or interrupted is retried while each try gets further.
        """
        status = job.status()
        if status is None:
            return False
        if status.state == "running":
            job.write_status(status := JobStatus("killed", "its worker was lost"))
        self._report_changes()
        if status.state in ENDED or stopped_at.get(job) == job.step():
            return True
        stopped_at[job] = job.step()
        job.drop_status()
        return False

    @ctrl_c_blocked()  # it would abort the launcher's processes
    def _launch(self, batch: list[JobFiles]) -> None:
        try:
            self.launcher.launch([job.number for job in batch])
        except UsageError:
            raise
        except Exception as error:
            if self._interrupts.pending:
                return
            problem = describe_error(error)
            if not any(job.status() for job in batch):
                raise TrainingError(f"The launcher started no job. {problem}") from error
            log.warning("The launcher failed, and is started again. %s", problem.splitlines()[0])
        except SystemExit:  # Ray's own answer to SIGTERM
            self._interrupts.receive(signal.SIGTERM)

    @contextmanager
    def _watching(self, jobs: list[JobFiles]) -> Iterator[None]:
        self._watched = dict.fromkeys(jobs)
        done = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(done,), daemon=True)
        with self._interrupts.held():
            watcher.start()
            try:
                yield
                if self._interrupts.pending:
                    self._wait_for_jobs_to_stop()
            finally:
                done.set()
                watcher.join()
                self._report_changes()
        self._interrupts.check()

    def _wait_for_jobs_to_stop(self) -> None:
        while self._any_running():
            time.sleep(_POLL)
        for job in list(self._watched):
            if job.state() == "running" and not job.is_busy():  # the signal ended its worker too
                job.write_status(JobStatus("interrupted"))

    def _watch(self, done: threading.Event) -> None:
        while not done.wait(_POLL):
            self._report_changes()
            if self._interrupts.pending and not self._any_running() and not done.wait(_WIND_DOWN):
                _thread.interrupt_main()  # the launcher may be waiting for queued jobs
                return

    def _any_running(self) -> bool:
        return any(job.state() == "running" and job.is_busy() for job in list(self._watched))

    def _report_changes(self) -> None:
        with self._report_lock:
            for job, reported in list(self._watched.items()):
                status = self._watched[job] = job.status()
                if status and status != reported:
                    self._on_change(job, status)
                if status and status.state in ENDED:
                    del self._watched[job]
