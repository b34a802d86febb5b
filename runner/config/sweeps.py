"""A multirun's own folder, which is its parent run in the trackers."""

import json
import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from runner.config.compose import Job
from runner.config.trackers import resolve_trackers
from runner.files import write_json, write_text
from runner.runs import provenance
from runner.runs.folder import RunFolder
from runner.runs.result import Result, Status
from runner.tracking.feed import Feed
from runner.tracking.uris import without_password


@dataclass
class Outcome:
    """One job of a sweep. A job that was refused has an error and no result."""

    overrides: list[str]
    result: Result | None
    error: str | None


class Sweep:
    def __init__(self, path: Path) -> None:
        self.folder = RunFolder(path)
        self._jobs = self.folder.path / "jobs"

    def note(self, job: Job, error: str | None = None) -> None:
        """Each job writes a file of its own, since jobs may run side by side."""
        self._jobs.mkdir(parents=True, exist_ok=True)
        overrides = [without_password(word) for word in job.overrides]
        content = {"overrides": overrides, "folder": str(job.folder), "error": error}
        write_json(self._jobs / f"{job.number}.json", content)

    def outcomes(self) -> list[Outcome]:
        outcomes = []
        for file in sorted(self._jobs.glob("*.json"), key=lambda file: int(file.stem)):
            job = json.loads(file.read_bytes())
            folder = RunFolder(Path(job["folder"]))
            result = folder.result() if folder.exists() else None
            outcomes.append(Outcome(job["overrides"], result, job["error"]))
        return outcomes


class SweepWatcher(Callback):
    """Hydra calls this in the launching process, where alone the sweep's folder is known early."""

    current: ClassVar["OpenSweep | None"] = None

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        SweepWatcher.current = OpenSweep(Path(config.hydra.sweep.dir), config)


class OpenSweep(Sweep):
    def __init__(self, path: Path, config: DictConfig) -> None:
        super().__init__(path)
        self._is_new = not self.folder.path.exists()
        trackers: Any = (
            OmegaConf.to_container(config.tracker, resolve=True) if "tracker" in config else {}
        )
        self._secrets = resolve_trackers({"tracker": trackers})
        overrides = [without_password(word) for word in config.hydra.overrides.task]
        self._lock = ExitStack()
        self._lock.enter_context(self.folder.owned())
        if not self.folder.exists():
            self.folder.create(
                {
                    "kind": "sweep",
                    "name": "sweep " + " ".join(word for word in overrides if "," in word),
                    "overrides": overrides,
                    "trackers": trackers,
                    "versions": provenance.versions(),
                    "git": provenance.git_state(),
                }
            )

    def close(self, status: Status) -> None:
        ran = any(outcome.result for outcome in self.outcomes())
        if self.folder.about().get("kind") == "sweep" and ran:
            hydras = self.folder.path / "multirun.yaml"
            write_text(hydras, without_password(hydras.read_text("utf-8")))
            write_json(self.folder.result_file, {"status": status})
            Feed(self.folder, self._secrets).finish()
        self._lock.close()
        if self._is_new and not ran:
            shutil.rmtree(self.folder.path)
