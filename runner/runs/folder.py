"""Where a run's files are, and who may write them."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from runner.errors import UsageError
from runner.files import PARTIAL_SUFFIX, read_json, write_json
from runner.runs.result import Result


class RunFolder:
    """A sweep's folder is one too, without a config, metrics or checkpoints."""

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

    def of_rank(self, rank: int) -> "RunFolder":
        """Under torchrun, each further rank keeps its own state inside the run's folder."""
        return RunFolder(self.path / "ranks" / str(rank)) if rank else self

    def exists(self) -> bool:
        return self.about_file.is_file()

    def create(self, about: dict[str, Any]) -> None:
        """`about` is what never changes: the name, the overrides, the trackers, the provenance."""
        write_json(self.about_file, {"id": uuid.uuid4().hex, "created": time.time(), **about})

    def about(self) -> dict[str, Any]:
        return read_json(self.about_file)

    def tracking(self) -> dict[str, Any]:
        """Each tracker's own notes, such as its run id."""
        return read_json(self.tracking_file) if self.tracking_file.exists() else {}

    def report(self) -> dict[str, Any]:
        """All of result.json."""
        return read_json(self.result_file) if self.result_file.exists() else {"status": "running"}

    def result(self) -> Result:
        return Result.from_json(self.path, self.report())

    def write_result(self, result: Result, metrics_bytes: int = 0) -> None:
        """`metrics_bytes` is how much of the record is final, since a checkpoint covers it."""
        result.mlflow_run_id = self.tracking().get("mlflow", {}).get("run_id")
        write_json(self.result_file, {**result.to_json(), "metrics_bytes": metrics_bytes})

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Only one process trains in a folder. The system frees the lock if that one dies."""
        lock = FileLock(self.lock_file)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=2)  # long enough to outlast a probe by `is_owned`
        except Timeout:
            raise UsageError(
                f"Another process is training in {self.path}. Stop it first."
            ) from None
        except OSError as error:
            raise UsageError(f"The run folder cannot be written: {error}") from error
        try:
            for leftover in self.checkpoints.rglob(f".*{PARTIAL_SUFFIX}"):
                leftover.unlink()
            yield
        finally:
            lock.release()

    def is_owned(self) -> bool:
        try:
            with FileLock(self.lock_file, timeout=0):
                return False
        except Timeout:
            return True


def remove_if_empty(folder: Path, project: Path) -> None:
    """For a refused command, with the folders that were made for it in the project's outputs/."""
    above = [parent for parent in folder.parents if parent.is_relative_to(project / "outputs")]
    with suppress(OSError):
        for each in [folder, *above]:
            if each != project and each.exists():
                each.rmdir()
