"""Choosing the MLflow experiment of a new run, and making it."""

import os
import time
from typing import Any

from runner.core.errors import UsageError, describe_error
from runner.tracking.mlflow_store import import_mlflow, open_store
from runner.tracking.uris import sqlite_file

DEFAULT = "runner"
_NAME, _ID = "MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID"
_PATIENCE = 60.0  # seconds before a store that failed is asked again, as by a sweep's next job
_next_try: dict[str, float] = {}


def from_environment(uri: str) -> str:
    """Return the name of the experiment that MLflow's variables choose, by MLflow's rules."""
    name, number = os.environ.get(_NAME), os.environ.get(_ID)
    if number:
        experiment = _with_id(uri, number)
        if name and name != experiment.name:
            raise UsageError(
                f"{_ID}={number} is the experiment {experiment.name}, but {_NAME}={name}. "
                "Unset one of them."
            )
    elif not (name and (experiment := _named(uri, name))):
        return name or DEFAULT
    if experiment.lifecycle_stage == "deleted":
        raise UsageError(
            f"{_ID if number else _NAME} chooses the experiment {experiment.name}, which was "
            "deleted. Choose another, or bring it back with: "
            f"mlflow experiments restore -x {experiment.experiment_id}"
        )
    return str(experiment.name)


def check_artifact_location(uri: str, name: str, location: str) -> None:
    """Refuse a place for artifacts that is not the experiment's, since MLflow cannot change it."""
    experiment = _named(uri, name)
    if experiment and experiment.artifact_location.rstrip("/") != location.rstrip("/"):
        raise UsageError(
            f"The experiment {name} keeps its artifacts in {experiment.artifact_location}, and "
            "MLflow cannot change that. Leave out tracker.mlflow.artifact_location, or give a new "
            "tracker.mlflow.experiment."
        )


def experiment_id(client: Any, name: str, artifact_location: str | None = None) -> str:
    """Return an experiment's id. Make it if it is new, and bring it back if it was deleted."""
    if (experiment := client.get_experiment_by_name(name)) is None:
        try:
            return str(client.create_experiment(name, artifact_location))
        except import_mlflow().MlflowException:
            if (experiment := client.get_experiment_by_name(name)) is None:  # or a job was quicker
                raise
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    return str(experiment.experiment_id)


def _with_id(uri: str, number: str) -> Any:
    try:
        if _is_unmade(uri):
            raise FileNotFoundError("the store does not exist")
        return open_store(uri).get_experiment(number)
    except (import_mlflow().MlflowException, UsageError, OSError) as error:
        raise UsageError(
            f"{_ID}={number} was not found in {uri} ({describe_error(error)[:200]}). "
            "Correct or unset it, or give tracker.mlflow.experiment=NAME."
        ) from error


def _named(uri: str, name: str) -> Any:
    """None also where the store is down. The run can do without it, and be sent later."""
    if _is_unmade(uri) or time.monotonic() < _next_try.get(uri, 0):
        return None
    try:
        return open_store(uri).get_experiment_by_name(name)
    except Exception:  # a plugin's errors too
        _next_try[uri] = time.monotonic() + _PATIENCE
        return None


def _is_unmade(uri: str) -> bool:
    file = sqlite_file(uri)
    return file is not None and not file.exists()
