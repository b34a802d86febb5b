"""metrics.jsonl: the run's own record, one JSON object per line."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any


class MetricsLog:
    """Appends points to metrics.jsonl."""

    def __init__(self, path: Path, keep_bytes: int) -> None:
        """What follows `keep_bytes` was logged after the checkpoint, and will be logged again."""
        self._file = path.open("ab")
        self.was_cut = path.stat().st_size < keep_bytes
        self._file.truncate(path.read_bytes().rfind(b"\n") + 1 if self.was_cut else keep_bytes)
        self._file.seek(0, os.SEEK_END)

    def write(self, step: int, values: Mapping[str, float]) -> None:
        """Append one point, with the time."""
        point = {"step": step, "time": round(time.time(), 3), **values}
        self._file.write(json.dumps(point).encode() + b"\n")
        self._file.flush()

    def sync(self) -> int:
        """Put it all on the disk, and return its size."""
        os.fsync(self._file.fileno())
        return self._file.tell()

    def close(self) -> None:
        self._file.close()


def read_points(path: Path, start: int = 0, end: int | None = None) -> Iterator[dict[str, Any]]:
    """Yield the point of each whole line between two byte offsets."""
    if not path.exists():
        return
    with path.open("rb") as file:
        file.seek(start)
        for line in file:
            start += len(line)
            if not line.endswith(b"\n") or (end is not None and start > end):
                return
            yield json.loads(line)
