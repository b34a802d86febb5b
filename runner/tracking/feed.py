"""The trainer's end of the line to the tracking process.

Trackers are slow to import and may hang, so they never run in the process that trains.
"""

import logging
import os
import shlex
import subprocess
import time

from runner.core.workers import ONE_THREAD, Worker
from runner.runs.folder import RunFolder
from runner.tracking.mlflow_store import SETTINGS
from runner.tracking.worker import News, track_runs

log = logging.getLogger(__name__)

# Seconds that an ended run waits for its trackers; less for one that is already failing.
_WAIT, _SHORT_WAIT = 120.0, 10.0
_worker: Worker | None = None
_surroundings: object = None  # in which the worker was started


def start_worker() -> Worker:
    """Return the tracking process. One serves all the runs of this process, and ends with it.

    A script may change the services' settings between its runs, which takes a new one.
    """
    global _surroundings
    names = ("MLFLOW_", "WANDB_")
    now = SETTINGS | {name: value for name, value in os.environ.items() if name.startswith(names)}
    if _worker and now != _surroundings:
        _worker.hang_up()
    _surroundings = now
    return _living_worker()


def _living_worker() -> Worker:
    global _worker
    if _worker is None or not _worker.is_alive():
        silent = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        # In a session of its own it outlives a Ctrl-C, and can record that.
        _worker = Worker(track_runs, env=os.environ | ONE_THREAD, start_new_session=True, **silent)
    return _worker


class Feed:
    """Tells the tracking process when one run's folder has changed."""

    def __init__(self, folder: RunFolder, secrets: list[str]) -> None:
        self._folder, self._secrets = folder, secrets
        self._names = list(folder.about()["trackers"])
        self._first = True

    def notify(self, *, urgent: bool = False) -> None:
        """Tell the tracking process that the folder has changed."""
        if self._names:
            first, self._first = self._first, False
            worker = start_worker() if first else _living_worker()
            worker.send(News(self._folder.path, self._secrets, first, urgent or first))

    def finish(self) -> None:
        """Wait for each tracker's last try, and tell the user of any that is behind."""
        troubled = any(notes.get("error") for notes in self._folder.tracking().values())
        asked, deadline = time.time(), time.monotonic() + (_SHORT_WAIT if troubled else _WAIT)
        self.notify(urgent=True)
        while True:
            notes = self._folder.tracking()
            waiting = [name for name in self._names if notes.get(name, {}).get("tried", 0) < asked]
            if not (waiting and time.monotonic() < deadline and _worker and _worker.is_alive()):
                break
            time.sleep(0.02)
        for name in self._names:
            if problem := "no answer" if name in waiting else notes[name]["error"]:
                log.warning(
                    "%s is not up to date (%s). To send the rest: python -m runner sync %s",
                    name,
                    problem[:300],
                    shlex.quote(str(self._folder.path)),
                )
