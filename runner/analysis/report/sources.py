"""Reading runs for a report, from their folders or from MLflow."""

import contextlib
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from runner.errors import UsageError, suggest
from runner.runs.folder import RunFolder
from runner.runs.metrics import read_points
from runner.spaces import Array
from runner.tracking import mlflow_store
from runner.tracking.base import flat_settings
from runner.tracking.uris import sqlite_file, without_password

TEST, TRAIN, SECONDS = "test/return", "train/return", "train/seconds"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # ten times as fast


@dataclass
class Run:
    where: str
    name: str
    status: str
    created: float
    settings: dict[str, str]
    overrides: list[str]
    preset: str | None
    metrics: dict[str, Array]  # each with two rows: the steps, and the values
    error: str | None = None
    last_test_failed: bool = False  # its return is not finite, and so is not among the metrics

    @property
    def steps(self) -> int:
        return int(max((points[0, -1] for points in self.metrics.values()), default=0))

    @property
    def stopped_at_goal(self) -> bool:
        """Whether `trainer.stop_return` ended it, which makes its last test a lucky one."""
        goal = self.settings.get("trainer.stop_return", "null")
        return goal != "null" and TEST in self.metrics and self.metrics[TEST][1, -1] >= float(goal)


@dataclass
class Found:
    runs: list[Run] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)  # a sentence for each

    def add_folder(self, folder: RunFolder, where: str, metric: str | None) -> None:
        try:
            self.runs.append(_from_folder(folder, where, _wanted(metric)))
        except (UsageError, OSError, ValueError, LookupError, TypeError, yaml.YAMLError) as error:
            cause = " ".join(f"{type(error).__name__}: {error}".split())
            self.unreadable.append(f"{where} cannot be read, and is left out ({cause}).")


def read_folders(paths: Sequence[Path], metric: str | None = None) -> Found:
    found, folders = Found(), dict[Path, RunFolder]()
    for path in paths:
        below = list(_runs_below(path))
        if not below:
            state = "holds no runs" if path.exists() else "does not exist"
            raise UsageError(f"{path} {state}. Name a run, a sweep, or a folder such as outputs.")
        folders |= {folder.path.resolve(): folder for folder in below}
    # A page gets passed around, and the folders above the runs are nobody else's business.
    top = Path(os.path.commonpath(list(folders))).parent if folders else Path()
    for path, folder in folders.items():
        found.add_folder(folder, str(path.relative_to(top)), metric)
    return found


def read_experiment(name: str, uri: str, metric: str | None = None) -> Found:
    """A run's own folder is read where it is at hand, since that is quicker and never lags."""
    file, found = sqlite_file(uri), Found()
    if file and not file.exists():
        raise UsageError(f"There is no MLflow store at {file}. Set MLFLOW_TRACKING_URI.")
    try:
        client = mlflow_store.open_store(uri)
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            known = suggest(name, (each.name for each in client.search_experiments()))
            raise UsageError(f"{without_password(uri)} has no experiment {name}. {known}")
        for run in _all_runs(client, experiment.experiment_id):
            tags = run.data.tags
            if mlflow_store.ID_TAG not in tags or "env.id" not in run.data.params:
                continue  # a sweep's own run, or another program's
            folder = RunFolder(Path(tags.get(mlflow_store.FOLDER_TAG, "")))
            if mlflow_store.holds(folder, run):
                found.add_folder(folder, run.info.run_id, metric)
            else:
                found.runs.append(_from_mlflow(client, run, _wanted(metric)))
    except mlflow_store.import_mlflow().MlflowException as error:
        raise UsageError(without_password(f"{uri} cannot be read: {error}")) from error
    return found


def _wanted(metric: str | None) -> set[str]:
    return {TEST, TRAIN, SECONDS, metric or TEST}


def _runs_below(path: Path) -> Iterator[RunFolder]:
    seen = set()
    for parent, children, files in os.walk(path, followlinks=True):
        real, folder = os.path.realpath(parent), RunFolder(Path(parent))
        # MLflow's store holds a copy of each run's run.json.
        children[:] = sorted(name for name in children if name != "mlartifacts")
        if real in seen:
            children.clear()
        elif folder.about_file.name in files and not _is_sweep(folder):
            children.clear()
            yield folder
        seen.add(real)


def _is_sweep(folder: RunFolder) -> bool:
    try:
        return folder.about().get("kind") == "sweep"
    except (UsageError, OSError, TypeError, AttributeError):
        return not folder.config_file.exists()


def _from_folder(folder: RunFolder, where: str, wanted: set[str]) -> Run:
    settings = flat_settings(yaml.load(folder.config_file.read_bytes(), _LOADER))
    if "env.id" not in settings:
        raise ValueError("config.yaml names no env")
    about, report = folder.about(), folder.report()
    status = report["status"]
    with contextlib.suppress(OSError):  # a folder that is read-only cannot be asked
        if status == "running" and not folder.is_owned():
            status = "interrupted"
    if status == "finished" and folder.metrics_file.stat().st_size < report["metrics_bytes"]:
        raise ValueError("metrics.jsonl is cut off")
    points = defaultdict(list)
    for point in read_points(folder.metrics_file):
        for name in wanted & point.keys():
            points[name].append((point["step"], point[name]))
    return Run(
        where,
        about["name"],
        status,
        about["created"],
        settings,
        about["overrides"],
        about.get("preset"),
        _as_arrays(points),
        report.get("error"),
        _last_test_failed(points),
    )


def _all_runs(client: Any, experiment: str) -> Iterator[Any]:
    page = client.search_runs([experiment])
    yield from page
    while page.token:
        page = client.search_runs([experiment], page_token=page.token)
        yield from page


def _from_mlflow(client: Any, run: Any, wanted: set[str]) -> Run:
    info, tags = run.info, run.data.tags
    statuses = {theirs: ours for ours, theirs in mlflow_store.STATUS.items()}
    resumed = {k.removeprefix("resumed."): v for k, v in tags.items() if k.startswith("resumed.")}
    points = {
        name: [(each.step, each.value) for each in client.get_metric_history(info.run_id, name)]
        for name in wanted & run.data.metrics.keys()
    }
    return Run(
        info.run_id,
        info.run_name,
        statuses.get(info.status, "running"),
        info.start_time / 1000,
        run.data.params | resumed,
        tags.get("runner.overrides", "").split(),
        tags.get("runner.preset"),
        _as_arrays(points),
        None,
        _last_test_failed(points),
    )


def _last_test_failed(points: dict[str, list[tuple[int, float]]]) -> bool:
    tests = dict(points.get(TEST, ()))
    return bool(tests) and not math.isfinite(tests[max(tests)])


def _as_arrays(points: dict[str, list[tuple[int, float]]]) -> dict[str, Array]:
    def in_order(pairs: Iterable[tuple[int, float]]) -> list[tuple[int, float]]:
        return sorted({step: value for step, value in pairs if math.isfinite(value)}.items())

    arrays = {name: np.array(in_order(pairs), float).T for name, pairs in points.items()}
    return {name: array for name, array in arrays.items() if array.size}
