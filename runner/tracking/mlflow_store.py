"""Opening an MLflow store. Importing MLflow takes seconds, so that waits until here."""

import contextlib
import os
import re
from pathlib import Path
from typing import Any

from filelock import FileLock

from runner.core.errors import UsageError
from runner.runs.folder import RunFolder
from runner.tracking.uris import resolve_uri, sqlite_file

FOLDER_TAG, ID_TAG = "runner.folder", "runner.id"
STATUS = {"finished": "FINISHED", "interrupted": "KILLED", "failed": "FAILED"}
KEY_LENGTH = 250
_SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # By default, one call to a server that is down blocks for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
}
# Each URI's clients, with their files' inodes.
_opened: dict[str, list[tuple[Any, int | None]]] = {}


def import_mlflow() -> Any:
    """Import MLflow with its telemetry off and its time-outs short."""
    for name, value in _SETTINGS.items():
        os.environ.setdefault(name, value)
    import mlflow

    return mlflow


def store_lock(uri: str) -> contextlib.AbstractContextManager[Any]:
    """Return a lock on a SQLite store, since processes that set one up at the same time crash."""
    file = sqlite_file(uri)
    if file is None:
        return contextlib.nullcontext()
    file.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(file.with_name(f".{file.name}.lock"))


def open_store(uri: str) -> Any:
    """Return a client. It is kept, unless its SQLite file has since been removed or replaced."""
    mlflow, file = import_mlflow(), sqlite_file(uri)
    opened = _opened.setdefault(uri, [])
    if file is None and not opened:
        opened.append((mlflow.MlflowClient(uri), None))
    elif file and not (opened and opened[-1][1] == _inode(file)):
        # MLflow keeps a connection for each URI, so a new file needs a new spelling of its path.
        spelling = uri.removesuffix(file.name) + "./" * len(opened) + file.name
        # A new store points its default experiment at ./mlruns, which would litter the project.
        with store_lock(uri), contextlib.chdir(file.parent):
            opened.append((mlflow.MlflowClient(spelling), _inode(file)))
    return opened[-1][0]


def _inode(file: Path) -> int | None:
    return file.stat().st_ino if file.exists() else None


def holds(folder: RunFolder, run: Any) -> bool:
    """Return whether this MLflow run was made from this folder."""
    try:
        return bool(folder.about()["id"] == run.data.tags[ID_TAG])
    except (OSError, UsageError, KeyError):
        return False


def experiment_id(uri: str, name: str) -> str:
    """Return an experiment's id. Make it if it is new, and bring it back if it was deleted."""
    client, file = open_store(uri), sqlite_file(uri)
    with store_lock(uri):
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            artifacts = file and (file.parent / "mlartifacts").as_uri()
            return str(client.create_experiment(name, artifacts))
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        return str(experiment.experiment_id)


def legal_key(name: str) -> str:
    """Return the name as a key. MLflow's keys double as paths, and allow few characters."""
    parts = (re.sub(r"[^\w\-. ]|^\.+|^$", "_", part) for part in name.split("/"))
    return re.sub(r"/$", "_", "/".join(parts)[:KEY_LENGTH])


def runs_page(experiment: str) -> str:
    """Return the path of an experiment's table of runs in MLflow's UI."""
    # Without the parameter, the UI opens on its GenAI view.
    return f"/#/experiments/{experiment}/runs?workflowType=machine_learning"


def folder_of(run_id: str) -> Path:
    """Return the folder of the run that has this MLflow id."""
    uri = resolve_uri(None)
    file = sqlite_file(uri)
    try:
        if file and not file.exists():
            raise FileNotFoundError("the store does not exist")
        return Path(open_store(uri).get_run(run_id).data.tags[FOLDER_TAG])
    except (import_mlflow().MlflowException, FileNotFoundError, KeyError) as error:
        raise UsageError(
            f"No run {run_id} was found in {uri} ({error}). "
            "Give the run's folder, or set MLFLOW_TRACKING_URI."
        ) from error
