"""What a tracker is, and what it is given."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import yaml

from runner.core import trees
from runner.core.errors import UsageError
from runner.runs.folder import RunFolder
from runner.runs.result import Status


@dataclass
class Record:
    """A run's folder at one moment."""

    folder: RunFolder
    about: dict[str, Any]
    report: dict[str, Any]  # result.json
    status: Status  # interrupted, too, where the process died without a word
    parent: dict[str, Any]  # this tracker's notes on the run's sweep
    secrets: list[str]  # URIs with their passwords, which the folder does not hold

    @property
    def metrics_bytes(self) -> int:
        """How much of metrics.jsonl a checkpoint covers. A kill may still undo the rest."""
        return int(self.report.get("metrics_bytes", 0))

    def settings(self) -> dict[str, Any]:
        """Return config.yaml, which a sweep lacks."""
        file = self.folder.config_file
        return yaml.safe_load(file.read_bytes()) if file.exists() else {}

    def is_copy_of(self, other: RunFolder) -> bool:
        """Return whether this folder was copied from `other`.

        A folder that was moved is no copy.
        """
        try:
            same_run = other.about()["id"] == self.about["id"]
            return bool(same_run) and not other.path.samefile(self.folder.path)
        except (OSError, UsageError, KeyError):
            return False


class Tracker(ABC):
    """A service that runs are sent to.

    It is made when the config is checked, too, so its constructor does no work.
    """

    def resolved(self) -> dict[str, Any]:
        """Return the settings whose values depend on where the run was started, or refuse them."""
        return {}

    @abstractmethod
    def send(self, record: Record, notes: dict[str, Any]) -> None:
        """Bring the tracker up to date. After a failure or a kill, it is simply called again.

        `notes` is kept in the run's folder, with whatever is put in it. `link` is shown to users,
        and so is a `remark` by `sync`.
        """


def flat_settings(config: dict[str, Any]) -> dict[str, str]:
    """Return each setting as text, under its dotted key."""
    return {
        key: value if isinstance(value, str) else json.dumps(value, default=str)
        for key, value in trees.leaves(config).items()
    }


def metrics_in(point: dict[str, Any]) -> dict[str, float]:
    """Return a point's values, without its step and its time."""
    return {name: value for name, value in point.items() if name not in ("step", "time")}
