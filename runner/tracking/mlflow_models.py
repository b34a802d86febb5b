"""Logging and registering a saved MLflow model. Each step first asks whether it was done."""

from pathlib import Path
from typing import Any

import yaml

from runner.tracking.mlflow_store import import_mlflow

_NAME = "agent"
_UUID_TAG = "runner.model_uuid"


def log_model(client: Any, run: Any, path: Path, register_as: str | None) -> None:
    """Log a saved model to the run, and register it if a name is given.

    A better agent is a new model, so that a registered version never changes.
    """
    saved = yaml.safe_load((path / "MLmodel").read_bytes())
    run_id, experiment = run.info.run_id, run.info.experiment_id
    tags = {_UUID_TAG: saved["model_uuid"]}
    query = f"source_run_id = '{run_id}' AND tags.`{_UUID_TAG}` = '{saved['model_uuid']}'"
    found = client.search_logged_models([experiment], query)
    model = found[0] if found else client.create_logged_model(experiment, _NAME, run_id, tags)
    if model.status != "READY":
        client.log_model_artifacts(model.model_id, str(path))
        client.finalize_logged_model(model.model_id, "READY")
    if model.model_id not in [each.model_id for each in run.outputs.model_outputs]:
        output = import_mlflow().entities.LoggedModelOutput(
            model.model_id, saved["metadata"]["step"]
        )
        client.log_outputs(run_id, [output])
    if register_as:
        _register(client, register_as, run_id, model)


def _register(client: Any, name: str, run_id: str, model: Any) -> None:
    # For a source of models:/ID, MLflow would look in its global store and not in the client's.
    source = model.artifact_location
    versions = client.search_model_versions(f"run_id = '{run_id}'")
    if (name, source) in [(version.name, version.source) for version in versions]:
        return
    try:
        client.create_registered_model(name)
    except import_mlflow().MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    client.create_model_version(name, source, run_id, model_id=model.model_id)
