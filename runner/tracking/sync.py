"""Brings each of a run's trackers up to date with its folder."""

import pkgutil
import time
from pathlib import Path
from typing import Any

from filelock import FileLock

from runner.core.errors import describe_error
from runner.core.files import write_json
from runner.runs.folder import RunFolder
from runner.runs.result import Status
from runner.tracking.base import Record, Tracker


class Synchroniser:
    """Sends one run's folder to each of its trackers."""

    def __init__(self, path: Path, secrets: list[str]) -> None:
        self.folder, self._secrets = RunFolder(path), secrets
        self._about = self.folder.about()
        self._trackers = {name: _make(spec) for name, spec in self._about["trackers"].items()}
        self.running = True
        self._met_sweep = False

    def sync(self) -> bool:
        """Send what they lack, and return whether all are up to date.

        tracking.json says why not.
        """
        with FileLock(self.folder.path / ".tracking.lock"):
            began = time.time()
            # In this order, so that a run which ends in between is not taken for a killed one.
            alive, report = self.folder.is_owned(), self.folder.report()
            killed = report["status"] == "running" and not alive
            status: Status = "interrupted" if killed else report["status"]
            self.running = status == "running"
            parents, all_notes = self._parent_notes(), self.folder.tracking()
            for name, tracker in self._trackers.items():
                notes, parent = all_notes.setdefault(name, {}), parents.get(name, {})
                record = Record(self.folder, self._about, report, status, parent, self._secrets)
                try:
                    if parent.get("error"):
                        raise ConnectionError(parent["error"])
                    tracker.send(record, notes)
                    notes["error"] = None
                except Exception as error:  # whatever goes wrong in a tracker, the run goes on
                    notes["error"] = describe_error(error)
                notes["tried"] = began
                write_json(self.folder.tracking_file, all_notes)
        return not any(all_notes[name]["error"] for name in self._trackers)

    def _parent_notes(self) -> dict[str, Any]:
        """A sweep's own run is made by its first job, so that a refused sweep leaves none."""
        sweep = RunFolder(self.folder.path / (self._about.get("sweep") or "none"))
        if not sweep.exists():
            return {}
        # Once in any case: the notes may name a run of a store that is gone.
        if not self._met_sweep or any(each.get("error") for each in sweep.tracking().values()):
            self._met_sweep = True
            Synchroniser(sweep.path.resolve(), self._secrets).sync()
        return sweep.tracking()


def _make(spec: dict[str, Any]) -> Tracker:
    settings = {key: value for key, value in spec.items() if key != "_target_"}
    tracker: Tracker = pkgutil.resolve_name(spec["_target_"])(**settings)
    return tracker
