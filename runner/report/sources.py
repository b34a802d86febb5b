"""Reading runs for a report, from their folders or from MLflow."""

import contextlib
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from runner.core.errors import UsageError, suggest
from runner.core.spaces import Array
from runner.report.logged_run import SECONDS, TEST, TRAIN, LoggedRun
from runner.report.trials import Studies
from runner.runs.evaluations import Evaluation, evaluation_files, sha256_of
from runner.runs.folder import RunFolder
from runner.runs.metrics import read_points
from runner.tracking import mlflow_store
from runner.tracking.base import flat_settings
from runner.tracking.uris import ARTIFACTS, sqlite_file

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # ten times as fast
_DAMAGE = (UsageError, OSError, ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError)
_DIAGNOSTICS = ("diagnostics/", "loss/", "train/steps_per_second", "curriculum/", "rate/")

_Points = dict[str, list[tuple[int, float]]]


@dataclass
class Found:
    """The runs that were read, and a sentence for each that could not be."""

    runs: list[LoggedRun] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)  # a sentence for each
    _studies: Studies = field(default_factory=Studies)

    def add_folder(self, folder: RunFolder, where: str, metric: str | None, page: bool) -> None:
        """Read one run's folder, or note why it cannot be read."""
        try:
            run = _from_folder(folder, where, metric, page)
        except _DAMAGE as error:
            self._leave_out(where, error)
            return
        run.trial = self._studies.trial_of(folder.path)
        self._add_evaluations(run, folder)
        self.runs.append(run)

    def _add_evaluations(self, run: LoggedRun, folder: RunFolder) -> None:
        files, best = evaluation_files(folder), None
        with contextlib.suppress(OSError):  # without the agent, no score is known to be its own
            best = sha256_of(folder.best_file) if files else None
        for file in files:
            try:
                evaluation = Evaluation.read(file)
            except _DAMAGE as error:
                self._leave_out(f"{run.where}/{file.relative_to(folder.path)}", error)
                continue
            if evaluation.sha256 == best:
                run.evaluations.append(evaluation)
            elif evaluation.checkpoint == folder.best_file.name:
                run.outdated.append(evaluation)

    def _leave_out(self, where: str, error: Exception) -> None:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        self.unreadable.append(f"{where} cannot be read, and is left out ({cause}).")


def read_folders(paths: Sequence[Path], metric: str | None = None, *, page: bool = False) -> Found:
    """Read every run at or below these paths. Only a `page` needs their diagnostics."""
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
        found.add_folder(folder, str(path.relative_to(top)), metric, page)
    return found


def read_experiment(name: str, uri: str, metric: str | None = None, *, page: bool = False) -> Found:
    """Read every run of an MLflow experiment.

    A run's own folder is read where it is at hand, since that is quicker and never lags.
    """
    file, found = sqlite_file(uri), Found()
    if file and not file.exists():
        raise UsageError(f"There is no MLflow store at {file}. Set MLFLOW_TRACKING_URI.")
    try:
        client = mlflow_store.open_store(uri)
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            known = suggest(name, (each.name for each in client.search_experiments()))
            raise UsageError(f"{uri} has no experiment {name}. {known}")
        for run in _all_runs(client, experiment.experiment_id):
            tags = run.data.tags
            if mlflow_store.ID_TAG not in tags or "env.id" not in run.data.params:
                continue  # a sweep's own run, or another program's
            folder = RunFolder(Path(tags.get(mlflow_store.FOLDER_TAG, "")))
            if mlflow_store.holds(folder, run):
                found.add_folder(folder, run.info.run_id, metric, page)
            else:
                found.runs.append(_from_mlflow(client, run, metric, page))
    except mlflow_store.import_mlflow().MlflowException as error:
        raise UsageError(f"{uri} cannot be read: {error}") from error
    return found


def _wanted(metric: str | None, settings: dict[str, str]) -> set[str]:
    return {TEST, TRAIN, SECONDS, metric or TEST, settings.get("trainer.best_metric", TEST)}


def _diagnostic(names: Iterable[str]) -> set[str]:
    return {name for name in names if name.startswith(_DIAGNOSTICS)}


def _runs_below(path: Path) -> Iterator[RunFolder]:
    seen = set()
    for parent, children, files in os.walk(path, followlinks=True):
        real, folder = os.path.realpath(parent), RunFolder(Path(parent))
        # MLflow's store holds a copy of each run's run.json.
        copies = "artifacts" if re.fullmatch(r"[0-9a-f]{32}", os.path.basename(parent)) else None
        children[:] = sorted(name for name in children if name not in (ARTIFACTS, copies))
        if real in seen:
            children.clear()
        elif folder.about_file.name in files and not _is_sweep(folder):
            children.clear()
            yield folder
        seen.add(real)


def _is_sweep(folder: RunFolder) -> bool:
    try:
        return folder.is_sweep()
    except (UsageError, OSError, TypeError, AttributeError):
        return not folder.config_file.exists()


def _from_folder(folder: RunFolder, where: str, metric: str | None, page: bool) -> LoggedRun:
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
    wanted, points, logged = _wanted(metric, settings), defaultdict(list), set[str]()
    taken = set(wanted)
    for point in read_points(folder.metrics_file):
        if not logged.issuperset(point):
            logged.update(point)
            taken |= _diagnostic(point if page else ())
        for name in taken & point.keys():
            points[name].append((point["step"], point[name]))
    return LoggedRun(
        where,
        about["name"],
        status,
        about["created"],
        settings,
        about["overrides"],
        about.get("preset"),
        _as_arrays(points, wanted),
        report.get("error"),
        _last_test_failed(points),
        logged - {"step", "time"},
        _as_arrays(points, _diagnostic(points)),
        folder,
        report.get("best_step"),
    )


def _all_runs(client: Any, experiment: str) -> Iterator[Any]:
    page = client.search_runs([experiment])
    yield from page
    while page.token:
        page = client.search_runs([experiment], page_token=page.token)
        yield from page


def _from_mlflow(client: Any, run: Any, metric: str | None, page: bool) -> LoggedRun:
    info, tags = run.info, run.data.tags
    statuses = {theirs: ours for ours, theirs in mlflow_store.STATUS.items()}
    resumed = {k.removeprefix("resumed."): v for k, v in tags.items() if k.startswith("resumed.")}
    settings, logged = run.data.params | resumed, set(run.data.metrics)
    wanted = _wanted(metric, settings)
    points = {
        name: [(each.step, each.value) for each in client.get_metric_history(info.run_id, name)]
        for name in wanted & logged | _diagnostic(logged if page else ())
    }
    return LoggedRun(
        info.run_id,
        info.run_name,
        statuses.get(info.status, "running"),
        info.start_time / 1000,
        settings,
        tags.get("runner.overrides", "").split(),
        tags.get("runner.preset"),
        _as_arrays(points, wanted),
        None,
        _last_test_failed(points),
        logged,
        _as_arrays(points, _diagnostic(points)),
    )


def _last_test_failed(points: _Points) -> bool:
    tests = dict(points.get(TEST, ()))
    return bool(tests) and not math.isfinite(tests[max(tests)])


def _as_arrays(points: _Points, names: set[str]) -> dict[str, Array]:
    def in_order(pairs: Iterable[tuple[int, float]]) -> list[tuple[int, float]]:
        return sorted({step: value for step, value in pairs if math.isfinite(value)}.items())

    arrays = {
        name: np.array(in_order(pairs), float).T for name, pairs in points.items() if name in names
    }
    return {name: array for name, array in arrays.items() if array.size}
