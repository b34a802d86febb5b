"""The tracking process. Each line on its input names a run folder that has news.

When the input ends, the trainer has exited or was killed. One last pass then records the true
status of each run that is still open.
"""

import contextlib
import json
import os
import queue
import sys
import threading
import time
from pathlib import Path
from typing import Any

from runner.errors import UsageError
from runner.tracking.mlflow_store import import_mlflow
from runner.tracking.sync import Synchroniser

_PAUSE = 5.0  # seconds between passes, unless a run begins or ends


def _read(inbox: "queue.Queue[dict[str, Any] | None]") -> None:
    line = ""
    for line in sys.stdin:
        with contextlib.suppress(ValueError):  # the line that a kill cut short
            inbox.put(json.loads(line))
    if not line:
        os._exit(0)  # the command was refused, so the slow imports need not finish
    inbox.put(None)


def main() -> None:
    inbox: queue.Queue[dict[str, Any] | None] = queue.Queue()
    threading.Thread(target=_read, args=(inbox,), daemon=True).start()
    import_mlflow()  # while the trainer is still starting
    runs: dict[str, Synchroniser] = {}
    owed: set[str] = set()
    due = 0.0
    while True:
        with contextlib.suppress(queue.Empty):
            message = inbox.get(timeout=max(0, due - time.monotonic()) if owed else None)
            if message is None:
                break
            path = message["folder"]
            with contextlib.suppress(OSError, UsageError):  # the folder is gone
                if path not in runs or message["first"]:
                    runs[path] = Synchroniser(Path(path), message["secrets"])
                owed.add(path)
            due = 0.0 if message["urgent"] else due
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


if __name__ == "__main__":
    main()
