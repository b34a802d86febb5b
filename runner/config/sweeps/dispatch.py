"""Sees jobs through to their end, whatever becomes of the launcher's workers."""

import _thread
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType

from runner.config.sweeps.folder import ENDED, JobFiles, Note, SweepFolder
from runner.config.sweeps.launchers import Launcher
from runner.errors import Interrupted, TrainingError, UsageError
from runner.subprocesses import ctrl_c_blocked

log = logging.getLogger(__name__)

_POLL = 0.25
_WIND_DOWN = 3.0  # seconds that a launcher gets to return, once all the jobs have stopped
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Dispatcher:
    """`on_news` is called with a job and its note, at each change, and from another thread."""

    def __init__(
        self, folder: SweepFolder, launcher: Launcher, on_news: Callable[[JobFiles, Note], None]
    ) -> None:
        self._folder, self.launcher, self._on_news = folder, launcher, on_news
        self._signal = 0
        self._watched: dict[JobFiles, Note | None] = {}  # with what was last told of each
        self._telling = threading.Lock()

    def run(self, jobs: Sequence[JobFiles], most_at_once: int | None = None) -> None:
        """Skips those that have finished. Raises `Interrupted` after Ctrl-C or SIGTERM."""
        pending = [job for job in jobs if not job.is_finished()]
        for job in pending:
            if not job.is_busy():
                job.drop_note()
        limit = min(filter(None, [most_at_once, self.launcher.most_at_once, len(jobs) + 1]))
        cut_off_at: dict[JobFiles, int] = {}
        with self._watching(pending):
            while pending and not self._signal:
                idle = [job for job in pending if not job.is_busy()]
                room = limit - (len(pending) - len(idle))
                over = {job for job in idle if self._is_over(job, cut_off_at)}
                pending = [job for job in pending if job not in over]
                if batch := [job for job in idle if job not in over][: max(0, room)]:
                    self._launch(batch)
                elif pending:
                    time.sleep(_POLL)

    def _is_over(self, job: JobFiles, cut_off_at: dict[JobFiles, int]) -> bool:
        """One that was cut off is tried again, for as long as each try gets further."""
        note = job.note()
        if note is None:
            return False
        if note.state == "running":
            job.write_note(note := Note("killed", "its worker was lost"))
        self._tell()
        if note.state in ENDED or cut_off_at.get(job) == job.step():
            return True
        cut_off_at[job] = job.step()
        job.drop_note()
        return False

    @ctrl_c_blocked()  # it would abort the launcher's processes
    def _launch(self, batch: list[JobFiles]) -> None:
        try:
            self.launcher.launch([job.number for job in batch])
        except UsageError:
            raise
        except Exception as error:
            if self._signal:
                return
            problem = f"{type(error).__name__}: {str(error).strip()}"
            if not any(job.note() for job in batch):
                raise TrainingError(f"The launcher started no job. {problem}") from error
            log.warning("The launcher failed, and is started again. %s", problem.splitlines()[0])
        except SystemExit:  # Ray's own answer to SIGTERM
            self._stop(signal.SIGTERM)

    @contextmanager
    def _watching(self, jobs: list[JobFiles]) -> Iterator[None]:
        self._watched = dict.fromkeys(jobs)
        done = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(done,), daemon=True)
        before = {number: signal.signal(number, self._receive) for number in _SIGNALS}
        watcher.start()
        try:
            yield
            if self._signal:
                self._see_jobs_stop()
        finally:
            done.set()
            watcher.join()
            for number, handler in before.items():
                signal.signal(number, handler)
            self._tell()
        if self._signal:
            raise Interrupted(self._signal)

    def _see_jobs_stop(self) -> None:
        while self._any_running():
            time.sleep(_POLL)
        for job in list(self._watched):
            if job.state() == "running" and not job.is_busy():  # the signal ended its worker too
                job.write_note(Note("interrupted"))

    def _receive(self, number: int, frame: FrameType | None) -> None:
        # A second Ctrl-C insists. Schedulers repeat SIGTERM, and mean no more by it.
        if self._signal and number == signal.SIGINT:
            raise Interrupted(self._signal)
        self._stop(number)

    def _stop(self, number: int) -> None:
        self._signal = number
        self._folder.stop_file.touch()

    def _watch(self, done: threading.Event) -> None:
        while not done.wait(_POLL):
            self._tell()
            if self._signal and not self._any_running() and not done.wait(_WIND_DOWN):
                _thread.interrupt_main()  # it waits for jobs that a cluster has yet to start
                return

    def _any_running(self) -> bool:
        return any(job.state() == "running" and job.is_busy() for job in list(self._watched))

    def _tell(self) -> None:
        with self._telling:
            for job, told in list(self._watched.items()):
                note = self._watched[job] = job.note()
                if note and note != told:
                    self._on_news(job, note)
                if note and note.state in ENDED:
                    del self._watched[job]
