"""Sees jobs through to their end, whatever becomes of the launcher's workers."""

import _thread
import logging
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from runner.core.errors import TrainingError, UsageError, describe_error
from runner.core.signals import Interrupts, ctrl_c_blocked
from runner.sweeps.folder import ENDED, JobFiles, JobStatus, SweepFolder
from runner.sweeps.launchers import Launcher

log = logging.getLogger(__name__)

_POLL = 0.25
_REST_PER_LOOK = 20  # times as long as a look at the jobs took, so that many cost no more than few
_LONGEST_REST = 30.0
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
        out, idle = self._busy_and_idle([job for job in jobs if not job.is_finished()])
        for job in idle:
            job.drop_status()
        waiting, limit = deque(idle), submit_limit or len(jobs)
        stopped_at: dict[JobFiles, int] = {}
        with self._watching(out):
            while (waiting or out) and not self._interrupts.pending:
                began = time.monotonic()
                out, idle = self._busy_and_idle(out)
                again = [job for job in idle if not self._end_or_retry(job, stopped_at)]
                waiting.extendleft(reversed(again))
                room = min(len(waiting), limit - len(out), self.launcher.room(len(out)))
                if batch := [waiting.popleft() for _ in range(room)]:
                    with self._report_lock:
                        self._watched.update(dict.fromkeys(batch))
                    out += batch
                    self._launch(batch)
                elif waiting or out:
                    self._sleep(_rest_after(began))

    def _sleep(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while time.monotonic() < until and not self._interrupts.pending:
            time.sleep(_POLL)

    def _busy_and_idle(self, jobs: list[JobFiles]) -> tuple[list[JobFiles], list[JobFiles]]:
        busy = {job for job in jobs if self.launcher.has_queued(job) or job.is_busy()}
        return [job for job in jobs if job in busy], [job for job in jobs if job not in busy]

    def _end_or_retry(self, job: JobFiles, stopped_at: dict[JobFiles, int]) -> bool:
        """Return whether a job has ended, or else mark it for another try.

        One that was killed or interrupted is retried while each try gets further.
        """
        status = job.status()
        if status is None:
            return False
        if status.state == "running":
            job.write_status(status := JobStatus("killed", "its worker was lost"))
        self._report_changes([job])
        if status.state in ENDED or stopped_at.get(job) == job.step():
            with self._report_lock:
                self._watched.pop(job, None)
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
                    self.launcher.withdraw()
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
        due = 0.0
        while not done.wait(_POLL):
            if (began := time.monotonic()) >= due:
                self._report_changes()
                due = began + _rest_after(began)
            if self._interrupts.pending and not self._any_running() and not done.wait(_WIND_DOWN):
                _thread.interrupt_main()  # the launcher may be waiting for queued jobs
                return

    def _any_running(self) -> bool:
        return any(job.state() == "running" and job.is_busy() for job in list(self._watched))

    def _report_changes(self, jobs: Sequence[JobFiles] = ()) -> None:
        """Report what is new of these jobs, or else of all."""
        with self._report_lock:
            for job in [job for job in jobs or self._watched if job in self._watched]:
                reported = self._watched[job]
                status = self._watched[job] = job.status()
                if status and status != reported:
                    self._on_change(job, status)
                if status and status.state in ENDED:
                    del self._watched[job]


def _rest_after(began: float) -> float:
    return min(_LONGEST_REST, max(_POLL, _REST_PER_LOOK * (time.monotonic() - began)))
