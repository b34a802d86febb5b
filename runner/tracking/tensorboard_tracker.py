"""A run folder's metrics as TensorBoard's events, in tensorboard/ inside that folder."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

from runner.core.errors import require
from runner.runs.metrics import read_points
from runner.tracking.base import Record, Tracker, metrics_in


class TensorBoard(Tracker):
    """Writes a run's metrics as TensorBoard's events."""

    def __init__(self) -> None:
        require("tensorboard", "tensorboard", "tracker=tensorboard")

    def send(self, record: Record, notes: dict[str, Any]) -> None:
        """Append the new points to the one event file, after cutting off what a kill left."""
        metrics, end = record.folder.metrics_file, record.metrics_bytes
        if not end:
            return
        file = record.folder.path / "tensorboard" / "events.out.tfevents.runner"
        file.parent.mkdir(exist_ok=True)
        with file.open("ab") as events:
            start, size = notes.get("metrics_bytes", 0), notes.get("event_bytes", 0)
            # A resume from an older checkpoint writes the record again from there.
            if (
                start > end
                or size > events.tell()
                or _ending(metrics, start) != notes.get("ending")
            ):
                start = size = 0
            events.truncate(size)
            _write(events, read_points(metrics, start, end), first=size == 0)
            events.flush()
            os.fsync(events.fileno())
        notes.update(
            metrics_bytes=end, event_bytes=file.stat().st_size, ending=_ending(metrics, end)
        )


def _write(events: BinaryIO, points: Iterable[dict[str, Any]], *, first: bool) -> None:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    writer = RecordWriter(events)
    if first:
        writer.write(Event(file_version="brain.Event:2").SerializeToString())
    for point in points:
        values = [{"tag": tag, "simple_value": value} for tag, value in metrics_in(point).items()]
        event = Event(wall_time=point["time"], step=point["step"], summary={"value": values})
        writer.write(event.SerializeToString())


def _ending(metrics: Path, end: int) -> str:
    """A digest of the lines before `end`, whose times differ if they were written again."""
    start = max(0, end - 4096)
    with metrics.open("rb") as file:
        file.seek(start)
        return hashlib.sha256(file.read(end - start)).hexdigest()[:16]
