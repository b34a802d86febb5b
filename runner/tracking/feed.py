"""The trainer's end of the line to the tracking process.

Trackers are slow to import and may hang, so they never run in the process that trains.
"""

import contextlib
import json
import logging
import shlex
import subprocess
import sys
import time

from runner.runs.folder import RunFolder
from runner.subprocesses import ONE_THREAD, environment

log = logging.getLogger(__name__)

# Seconds that an ended run waits for its trackers; less for one that is already failing.
_WAIT, _SHORT_WAIT = 120.0, 10.0
_worker: subprocess.Popen[bytes] | None = None


def start_worker() -> subprocess.Popen[bytes]:
    """One serves all the runs of this process, and ends when this process does."""
    global _worker
    if _worker is None or _worker.poll() is not None:
        _worker = subprocess.Popen(
            [sys.executable, "-m", "runner.tracking.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            env=environment() | ONE_THREAD,
            start_new_session=True,  # it must outlive a Ctrl-C, to record it
        )
    return _worker


class Feed:
    def __init__(self, folder: RunFolder, secrets: list[str]) -> None:
        self._folder, self._secrets = folder, secrets
        self._names = list(folder.about()["trackers"])
        self._first = True

    def notify(self, *, urgent: bool = False) -> None:
        if not self._names:
            return
        first, self._first = self._first, False
        path, secrets = str(self._folder.path), self._secrets
        message = {"folder": path, "secrets": secrets, "first": first, "urgent": urgent or first}
        with contextlib.suppress(OSError):  # if it has just died, the next call starts another
            if pipe := start_worker().stdin:
                pipe.write(json.dumps(message).encode() + b"\n")

    def finish(self) -> None:
        """Wait for each tracker's last try, and tell the user of any that is behind."""
        troubled = any(notes.get("error") for notes in self._folder.tracking().values())
        asked, deadline = time.time(), time.monotonic() + (_SHORT_WAIT if troubled else _WAIT)
        self.notify(urgent=True)
        while True:
            notes = self._folder.tracking()
            waiting = [name for name in self._names if notes.get(name, {}).get("tried", 0) < asked]
            if (
                not waiting
                or time.monotonic() > deadline
                or not _worker
                or _worker.poll() is not None
            ):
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
