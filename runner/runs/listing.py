"""Finds the runs below a folder, and reads what a list of them shows. It writes nothing."""

import functools
import math
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from runner.core import trees
from runner.core.errors import UsageError
from runner.runs.folder import RunFolder
from runner.runs.result import Result

ABSENT = object()  # the value of a setting that a run lacks, which is not null
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_SECTION_START = re.compile(r"^(?=\w+:)", re.MULTILINE)
_ENTRY_START = re.compile(r"^(?=  \w+:)", re.MULTILINE)
_OWN_FOLDERS = {"checkpoints", "ranks", "attachments", "engine", "tensorboard", "wandb"}
_RUN_FILES = {"config.yaml", "metrics.jsonl", "result.json"}
_MLFLOW_ID = re.compile(r"[0-9a-f]{32}")
_DAMAGE = (UsageError, OSError, ValueError, LookupError, TypeError, AttributeError, OverflowError)


@dataclass
class ListedRun:
    """One run's row in a list, and its settings under their dotted keys."""

    date: float  # when it was started
    env: str | None
    policy: str
    status: str
    steps: int
    score: float | None
    metric: str
    mode: str  # whether the best score is the `max` or the `min`
    folder: Path
    settings: dict[str, Any]


@dataclass
class Listing:
    """The runs below a folder, and a sentence for each that could not be read."""

    runs: list[ListedRun] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)

    def leave_out(self, path: Path, error: Exception) -> None:
        """Note a folder that cannot be read."""
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        self.unreadable.append(f"{path} is left out: {' '.join(cause.split())}")


def list_runs(top: Path) -> Listing:
    """Read each run at or below this folder, the jobs of sweeps too."""
    listing = Listing()
    for path in _candidates(top.absolute(), listing):
        try:
            about = (folder := RunFolder(path)).about()
            if about.get("kind") != "sweep":
                listing.runs.append(_read(folder, about))
        except _DAMAGE as error:
            listing.leave_out(path, error)
    return listing


def _candidates(top: Path, listing: Listing) -> Iterator[Path]:
    """Yield each folder that holds a run or a sweep, or has lost its run.json."""

    def note(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):  # a refused command removes its folder
            listing.leave_out(error.filename, error)

    seen = set()
    for parent, children, files in os.walk(top, onerror=note, followlinks=True):
        try:
            found = os.stat(parent)
        except OSError as error:
            note(error)
            continue
        if (identity := (found.st_dev, found.st_ino or parent)) in seen:
            children.clear()
            continue
        seen.add(identity)
        is_run = "run.json" in files or _RUN_FILES.issubset(files)
        skipped = _OWN_FOLDERS if is_run and "config.yaml" in files else set()
        if _MLFLOW_ID.fullmatch(os.path.basename(parent)):
            skipped = skipped | {"artifacts"}  # MLflow keeps a copy of each run's files
        children[:] = sorted(name for name in children if name[0] != "." and name not in skipped)
        if is_run:
            yield Path(parent)


def _read(folder: RunFolder, about: dict[str, Any]) -> ListedRun:
    settings = read_settings(folder.config_file)
    if "env.id" not in settings:
        raise ValueError("its config.yaml names no env")
    result = Result.from_json(folder.path, folder.true_report())
    # Before these keys existed, the highest test return was the best.
    metric = settings.setdefault("trainer.best_metric", result.best_metric)
    mode = settings.setdefault("trainer.best_mode", "max")
    if mode not in ("max", "min"):
        raise ValueError(f"trainer.best_mode is {mode}")
    if not 0 <= (created := float(about["created"])) < 2**35:
        raise ValueError(f"its date is {created}")
    score = None if result.best_score is None else float(result.best_score)
    return ListedRun(
        date=created,
        env=settings["env.id"],
        policy=about["name"].partition(" on ")[0],
        status=str(result.status),
        steps=int(result.env_steps or result.gradient_steps),
        score=score if score is not None and math.isfinite(score) else None,
        metric=str(metric if score is None else result.best_metric),
        mode=mode,
        folder=folder.path,
        settings=settings,
    )


def read_settings(file: Path) -> dict[str, Any]:
    """Return the `trees.leaves` of a config.yaml.

    Parsing whole files would be most of a listing's time, and runs share nearly all their lines.
    So each entry is parsed by itself, and only once.
    """
    text = file.read_text(encoding="utf-8")
    try:
        return _merged(map(_section, filter(None, _SECTION_START.split(text))))
    except (yaml.YAMLError, ValueError):  # one entry may refer to an anchor in another
        try:
            return dict(_parsed(text))
        except (yaml.YAMLError, ValueError) as error:
            raise UsageError(f"{file} is damaged: {error}") from error


@functools.lru_cache(maxsize=4096)
def _section(text: str) -> dict[str, Any]:
    heading, *entries = _ENTRY_START.split(text)
    if entries and re.fullmatch(r"\w+:\n", heading) and not re.search(r"\n\S", text):
        return _merged(_parsed(heading + entry) for entry in entries)
    return _parsed(text)


@functools.lru_cache(maxsize=4096)
def _parsed(text: str) -> dict[str, Any]:
    if not isinstance(content := yaml.load(text, _LOADER), dict):
        raise ValueError("it holds no settings")
    return trees.leaves(content)


def _merged(parts: Iterable[dict[str, Any]]) -> dict[str, Any]:
    whole: dict[str, Any] = {}
    for part in parts:
        whole |= part
    return whole
