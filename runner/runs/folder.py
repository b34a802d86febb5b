"""Where a run's files are, and who may write them."""

import errno
import os
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from runner.core.errors import UsageError
from runner.core.files import PARTIAL_SUFFIX, read_json, write_json
from runner.runs.result import Result

ANOTHER_FOLDER = "Free some space, or choose another folder with hydra.run.dir=FOLDER."


class _About(dict[str, Any]):
    """What run.json holds. Asking for an entry that it lacks shows that it is damaged."""

    file: Path

    def __missing__(self, key: str) -> Any:
        raise UsageError(f"{self.file} is damaged: it lacks {key}.")


class RunFolder:
    """The files of one run.

    A sweep's folder is one too, without a config, metrics or checkpoints.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.about_file = self.path / "run.json"
        self.config_file = self.path / "config.yaml"
        self.metrics_file = self.path / "metrics.jsonl"
        self.result_file = self.path / "result.json"
        self.tracking_file = self.path / "tracking.json"
        self.lock_file = self.path / ".train.lock"
        self.checkpoints = self.path / "checkpoints"
        self.best_file = self.checkpoints / "best.npz"
        self.attachments = self.path / "attachments"  # they wait there for a tracker
        self.video_file, self.model = self.attachments / "best.mp4", self.attachments / "model"

    def of_rank(self, rank: int) -> "RunFolder":
        """Return a rank's own folder.

        Under torchrun, each further rank has one inside the run's.
        """
        return RunFolder(self.path / "ranks" / str(rank)) if rank else self

    def exists(self) -> bool:
        """Return whether a run has been created here."""
        return os.path.isfile(self.about_file)

    def is_sweep(self) -> bool:
        """Return whether it holds a sweep."""
        return self.exists() and self.about().get("kind") == "sweep"

    def create(self, about: dict[str, Any]) -> None:
        """Write run.json, with what never changes: the name, overrides, trackers and provenance."""
        write_json(self.about_file, {"id": uuid.uuid4().hex, "created": time.time(), **about})

    def about(self) -> dict[str, Any]:
        """Return all of run.json."""
        about = _About(read_json(self.about_file))
        about.file = self.about_file
        return about

    def tracking(self) -> dict[str, Any]:
        """Return each tracker's own notes, such as its run id."""
        return read_json(self.tracking_file) if self.tracking_file.exists() else {}

    def report(self) -> dict[str, Any]:
        """Return all of result.json."""
        return read_json(self.result_file) if self.result_file.exists() else {"status": "running"}

    def true_report(self) -> dict[str, Any]:
        """Return result.json, with `interrupted` for a killed run, which still says `running`."""
        if (report := self.report())["status"] != "running" or self.is_owned():
            return report
        report = self.report()  # it may have ended since the first look
        return report | {"status": "interrupted"} if report["status"] == "running" else report

    def result(self) -> Result:
        """Return what the run has come to so far."""
        return Result.from_json(self.path, self.report())

    def write_result(self, result: Result, metrics_bytes: int = 0) -> None:
        """Write result.json. A checkpoint covers the first `metrics_bytes` of metrics.jsonl."""
        result.mlflow_run_id = self.tracking().get("mlflow", {}).get("run_id")
        write_json(self.result_file, {**result.to_json(), "metrics_bytes": metrics_bytes})

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Lock the folder, so that one process trains in it.

        The system frees it if that one dies.
        """
        lock = FileLock(self.lock_file)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=2)  # long enough to outlast a probe by `is_owned`
        except Timeout:
            raise UsageError(
                f"Another process is training in {self.path}. Stop it first."
            ) from None
        except OSError as error:
            raise UsageError(f"The run's folder cannot be written: {error}.") from error
        try:
            for leftover in self.checkpoints.rglob(f".*{PARTIAL_SUFFIX}"):
                leftover.unlink()
            yield
        finally:
            lock.release()

    def is_owned(self) -> bool:
        """Return whether a process is training in it. Asking needs no right to write."""
        try:
            return _is_locked(self.lock_file)
        except FileNotFoundError:
            return False


def _is_locked(path: Path) -> bool:
    with path.open("rb") as file:
        if sys.platform != "win32":
            import fcntl

            try:
                # Shared, so that two who ask at once do not take each other for the owner.
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                return False
            except OSError as error:
                if error.errno in (errno.EAGAIN, errno.EACCES):
                    return True
                if error.errno != errno.ENOSYS:
                    raise
    try:  # without flock, only filelock knows how it locks
        with FileLock(path, timeout=0):
            return False
    except Timeout:
        return True


def remove_if_empty(folder: Path, project: Path) -> None:
    """Remove a refused command's folder, and those that were made for it in outputs/."""
    above = [parent for parent in folder.parents if parent.is_relative_to(project / "outputs")]
    with suppress(OSError):
        for each in [folder, *above]:
            if each != project and each.exists():
                each.rmdir()
