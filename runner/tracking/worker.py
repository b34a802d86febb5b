"""The tracking process.

When its messages end, the trainer has exited or was killed. One last pass then records the true
status of each run that is still open.
"""

import contextlib
import os
import queue
import threading
import time
from pathlib import Path
from typing import NamedTuple

from runner.core.errors import UsageError
from runner.core.workers import Parent
from runner.tracking.mlflow_store import import_mlflow
from runner.tracking.sync import Synchroniser

_PAUSE = 5.0  # seconds between passes, unless a run begins or ends


class News(NamedTuple):
    """Says that a run's folder has changed."""

    folder: Path
    secrets: list[str]  # URIs with their passwords, which the folder does not hold
    first: bool  # since the run was started or resumed
    urgent: bool


def _read(trainer: Parent, inbox: "queue.Queue[News | None]") -> None:
    """Empty the pipe even while a tracker hangs, so that the trainer never waits for it."""
    news = None
    for news in trainer.messages():
        inbox.put(news)
    if news is None:
        os._exit(0)  # the command was refused, so the slow imports need not finish
    inbox.put(None)


def track_runs(trainer: Parent) -> None:
    """Keep the trackers up to date with each run that the trainer sends news of."""
    inbox: queue.Queue[News | None] = queue.Queue()
    threading.Thread(target=_read, args=(trainer, inbox), daemon=True).start()
    import_mlflow()  # while the trainer is still starting
    runs: dict[Path, Synchroniser] = {}
    owed: set[Path] = set()
    due = 0.0
    while True:
        with contextlib.suppress(queue.Empty):
            news = inbox.get(timeout=max(0, due - time.monotonic()) if owed else None)
            if news is None:
                break
            path = news.folder
            with contextlib.suppress(OSError, UsageError):  # the folder is gone
                if path not in runs or news.first:
                    runs[path] = Synchroniser(path, news.secrets)
                owed.add(path)
            due = 0.0 if news.urgent else due
        if inbox.empty() and time.monotonic() >= due:
            owed = {path for path in owed if not _try(runs[path])}
            runs = {path: run for path, run in runs.items() if run.running or path in owed}
            due = time.monotonic() + _PAUSE
    if runs:
        time.sleep(0.2)  # a dying process may close its pipe before it frees its lock
    for run in runs.values():
        _try(run)


def _try(run: Synchroniser) -> bool:
    """Whether nothing more is owed."""
    if not run.folder.exists():
        run.running = False
        return True
    try:
        return run.sync()
    except (OSError, UsageError):
        return False
