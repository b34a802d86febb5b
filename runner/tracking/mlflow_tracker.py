"""A run folder as an MLflow run."""

import hashlib
import itertools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from runner.core.errors import UsageError, require
from runner.runs.folder import RunFolder
from runner.runs.metrics import read_points
from runner.tracking import mlflow_experiments as experiments
from runner.tracking import mlflow_store as store
from runner.tracking.base import Record, Tracker, flat_settings, metrics_in
from runner.tracking.mlflow_models import log_model
from runner.tracking.uris import (
    default_artifacts,
    is_database,
    path_as_uri,
    resolve_uri,
    with_password,
)

_PARENT_TAG = "mlflow.parentRunId"
# MLflow's limits
_METRICS_PER_BATCH, _PARAMS_PER_BATCH, _VALUE_LENGTH = 1000, 100, 6000
_Name = Annotated[str, Field(min_length=1, max_length=256, coerce_numbers_to_str=True)]


class MLflow(Tracker):
    """Sends a run's settings, metrics, files and model to an MLflow store.

    It logs synchronously, whatever MLflow's own setting: a queue would lose points at a kill.
    """

    def __init__(
        self,
        *,
        uri: str | None,
        experiment: _Name | None,
        # A run's saved config may lack these.
        video: bool | None = None,
        model: bool | None = None,
        register_as: Annotated[_Name, Field(pattern=r"^[^/:@]+$")] | None = None,
        artifact_location: Annotated[str, Field(min_length=1)] | None = None,
    ) -> None:
        self._uri, self._experiment, self._register_as = resolve_uri(uri), experiment, register_as
        self._artifacts = artifact_location and path_as_uri(artifact_location)
        if video:
            require("imageio_ffmpeg", "video", "tracker.mlflow.video")
        if model or register_as:
            for module in ("onnx", "onnxscript", "onnxruntime"):
                require(module, "onnx", "An MLflow model")
        self._run_id: str | None = None
        self._bytes_sent = 0
        self._keys = _Keys()  # each process reads the points from the first, and so finds the same
        self._files_sent: dict[Path, int] = {}

    def resolved(self) -> dict[str, Any]:
        uri = with_password(self._uri, [])
        store.check_store(uri)
        _context_tags()
        name = self._experiment or experiments.from_environment(uri)
        if not self._artifacts:
            return {"uri": self._uri, "experiment": name}
        experiments.check_artifact_location(uri, name, self._artifacts)
        return {"uri": self._uri, "experiment": name, "artifact_location": self._artifacts}

    def send(self, record: Record, notes: dict[str, Any]) -> None:
        uri = with_password(self._uri, record.secrets)
        client = store.open_store(uri)
        run = _noted_run(client, record, notes) or self._open(uri, record)
        run_id = notes["run_id"] = run.info.run_id
        if run_id != self._run_id:
            self._run_id, self._bytes_sent, self._files_sent = run_id, 0, {}
        if uri.startswith("http"):
            notes["link"] = self._uri.rstrip("/") + store.runs_page(run.info.experiment_id)
        if run.info.lifecycle_stage == "deleted":
            # Restoring an experiment restores its runs too.
            experiments.experiment_id(client, client.get_experiment(run.info.experiment_id).name)
            if client.get_run(run_id).info.lifecycle_stage == "deleted":
                client.restore_run(run_id)
        self._send_settings(client, run, record)
        self._send_metrics(client, run, record)
        self._send_files(client, run_id, record)
        if record.status != "running":
            client.set_terminated(run_id, store.STATUS[record.status])
        elif run.info.status != "RUNNING":
            client.update_run(run_id, status="RUNNING")
        if record.status == "finished" and (model := record.folder.model).exists():
            log_model(client, run, model, self._register_as)

    def _open(self, uri: str, record: Record) -> Any:
        client, about, here = store.open_store(uri), record.about, str(record.folder.path)
        artifacts = self._artifacts
        if is_database(uri) and not artifacts:  # a server or a plugin chooses for itself
            artifacts = default_artifacts(uri, Path(about["project"]))
        name = self._experiment or experiments.DEFAULT
        experiment = experiments.experiment_id(client, name, artifacts)
        # A process may have been killed between making the run and noting its id.
        for run in client.search_runs([experiment], f"tags.`{store.ID_TAG}` = '{about['id']}'"):
            if not _belongs_elsewhere(run, record):
                return run
        tags = _context_tags() | {store.ID_TAG: about["id"], store.FOLDER_TAG: here}
        tags["runner.overrides"] = " ".join(about["overrides"])
        tags |= {f"version.{name}": version for name, version in about["versions"].items()}
        tags |= {f"mlflow.source.git.{key}": value for key, value in about["git"].items()}
        tags["mlflow.source.name"] = "python -m runner"
        if about.get("preset"):
            tags["runner.preset"] = about["preset"]
        if parent := record.parent.get("run_id") or os.environ.get("MLFLOW_RUN_ID"):
            tags[_PARENT_TAG] = parent
        tags = {key: value[:_VALUE_LENGTH] for key, value in tags.items()}
        started = int(about["created"] * 1000)
        return client.create_run(experiment, started, tags, _run_name(record)[: store.KEY_LENGTH])

    def _send_settings(self, client: Any, run: Any, record: Record) -> None:
        entities, run_id = store.import_mlflow().entities, run.info.run_id
        flat = flat_settings(record.settings())
        keys = _Keys()
        settings = {keys[key]: value[:_VALUE_LENGTH] for key, value in flat.items()}
        logged = run.data.params
        new = (entities.Param(key, value) for key, value in settings.items() if key not in logged)
        for batch in _batches(new, _PARAMS_PER_BATCH):
            client.log_batch(run_id, params=batch, synchronous=True)
        # A param cannot change, so what a resume has changed becomes a tag.
        tags = {
            f"resumed.{key}"[: store.KEY_LENGTH]: value
            for key, value in settings.items()
            if logged.get(key, value) != value or f"resumed.{key}" in run.data.tags
        }
        tags[store.FOLDER_TAG] = str(record.folder.path)
        if "run_id" in record.parent:
            tags[_PARENT_TAG] = record.parent["run_id"]
        if "resume_exact" in record.report:
            tags["runner.resume_exact"] = json.dumps(record.report["resume_exact"])
        for key, value in tags.items() - run.data.tags.items():
            client.set_tag(run_id, key, value, synchronous=True)

    def _send_metrics(self, client: Any, run: Any, record: Record) -> None:
        end = record.metrics_bytes
        start = self._bytes_sent if self._bytes_sent <= end else 0
        # MLflow keeps a repeated step twice. Points go in order, so its newest tell what it has.
        newest = {metric.key: metric.step for metric in run.data._metric_objs}
        metric = store.import_mlflow().entities.Metric
        owed = (
            metric(self._keys[name], value, int(point["time"] * 1000), point["step"])
            for point in read_points(record.folder.metrics_file, start, end)
            for name, value in metrics_in(point).items()
            if point["step"] > newest.get(self._keys[name], -1)
        )
        for batch in _batches(owed, _METRICS_PER_BATCH):
            client.log_batch(run.info.run_id, metrics=batch, synchronous=True)
        self._bytes_sent = end

    def _send_files(self, client: Any, run_id: str, record: Record) -> None:
        folder = record.folder
        files = [folder.config_file, folder.about_file]
        if record.status != "running":
            files += [folder.result_file, folder.best_file, folder.path / "report.html"]
        if record.status == "finished":
            files.append(folder.video_file)
        for file in filter(Path.exists, files):
            changed = file.stat().st_mtime_ns
            if self._files_sent.get(file) != changed:
                inside = file.parent.name if file.parent == folder.checkpoints else None
                client.log_artifact(run_id, str(file), inside)
                self._files_sent[file] = changed


def _context_tags() -> dict[str, str]:
    try:
        tags = json.loads(os.environ.get("MLFLOW_RUN_CONTEXT") or "{}")
        return {key: str(value) for key, value in tags.items()}
    except (ValueError, AttributeError) as error:
        raise UsageError('MLFLOW_RUN_CONTEXT must be tags in JSON, as {"team": "a"}.') from error


def _noted_run(client: Any, record: Record, notes: dict[str, Any]) -> Any:
    """None where the folder has no run yet, the store has lost it, or it is the original's."""
    if "run_id" not in notes:
        return None
    try:
        run = client.get_run(notes["run_id"])
        if not _belongs_elsewhere(run, record):
            return run
    except store.import_mlflow().MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
    del notes["run_id"]
    return None


def _belongs_elsewhere(run: Any, record: Record) -> bool:
    """The run's tag decides, so that only one of two copies takes over from a lost original."""
    return record.is_copy_of(RunFolder(Path(run.data.tags.get(store.FOLDER_TAG, ""))))


class _Keys(dict[str, str]):
    """MLflow's key for each name. Of two names that would share a key, the later gets a suffix."""

    def __missing__(self, name: str) -> str:
        key = store.legal_key(name)
        if key in self.values():
            suffix = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:6]
            key = f"{key[: store.KEY_LENGTH - 7]}-{suffix}"
        self[name] = key
        return key


def _run_name(record: Record) -> str:
    """A job's name gains its swept values, which tell it from the others in a chart's legend."""
    name: str = record.about["name"]
    sweep = RunFolder(record.folder.path / (record.about.get("sweep") or "none"))
    if not sweep.exists():
        return name
    swept = set(re.findall(r" \+*([\w./@-]+)=", sweep.about()["name"])) - {"env", "policy", "seed"}
    values = []
    for key, _, value in (word.lstrip("+").partition("=") for word in record.about["overrides"]):
        if key in swept:
            is_long = re.fullmatch(r"-?\d+\.\d{7,}(e[-+]\d+)?", value)  # as a study draws them
            short_key = re.sub(r"^(policy|trainer|env\.kwargs)\.", "", key)
            values.append(f"{short_key}={f'{float(value):.4g}' if is_long else value}")
    return ", ".join([name, *values])


def _batches(items: Iterator[Any], size: int) -> Iterator[list[Any]]:
    while batch := list(itertools.islice(items, size)):
        yield batch
