"""What a tracker is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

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


class Tracker(ABC):
    """It is made when the config is checked, too, so its constructor does no work."""

    def resolved(self) -> dict[str, Any]:
        """The settings whose values depend on where the run was started."""
        return {}

    @abstractmethod
    def send(self, record: Record, notes: dict[str, Any]) -> None:
        """Bring the tracker up to date. After a failure or a kill, it is simply called again.

        `notes` is kept in the run's folder, with whatever is put in it. `link` is shown to users.
        """
