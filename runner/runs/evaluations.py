"""The scores that `evaluate` keeps in a run's folder: one file for each evaluation."""

import hashlib
import json
import time
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from runner.core.files import read_json, write_json
from runner.core.passwords import hide
from runner.runs.folder import RunFolder


@dataclass
class Evaluation:
    """One agent's scores, and what they were measured on."""

    checkpoint: str  # the file's name
    sha256: str  # of that file, since a resume may put another agent under the name
    step: int
    settings: dict[str, Any]  # the parts of the config that decide what an episode is
    episodes: int  # as many as were asked for; an env may have fewer
    seed: int
    metrics: dict[str, float]  # under the names that a test logs
    returns: list[float]
    lengths: list[int]
    info: dict[str, list[float]]  # each number of the last infos, in the episodes that had it
    caveats: list[str] = field(default_factory=list)
    created: float = field(default_factory=time.time)

    def keep(self, folder: RunFolder) -> Path:
        """Write its file atomically, and return it. Repeating an evaluation replaces its file."""
        content = json.loads(json.dumps(hide(asdict(self)), default=str))
        asked = [content[key] for key in ("sha256", "settings", "episodes", "seed")]
        digest = hashlib.sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()
        file = _directory(folder) / f"step-{self.step}-{digest[:12]}.json"
        file.parent.mkdir(exist_ok=True)
        write_json(file, content)
        return file

    @classmethod
    def read(cls, file: Path) -> "Evaluation":
        """Return what `keep` wrote. Keys from a later version are left out."""
        known = {each.name for each in fields(cls)}
        return cls(**{key: value for key, value in read_json(file).items() if key in known})


def evaluation_files(folder: RunFolder) -> list[Path]:
    """Return the files of a run's evaluations."""
    return sorted(_directory(folder).glob("step-*.json"))


def sha256_of(checkpoint: Path) -> str:
    """Return the digest that ties an evaluation to the agent in this file."""
    with checkpoint.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _directory(folder: RunFolder) -> Path:
    return folder.path / "evaluations"
