"""Opening an MLflow store. Importing MLflow takes seconds, so that waits until here."""

import contextlib
import itertools
import os
import re
from pathlib import Path
from typing import Any

from runner.core.errors import UsageError
from runner.runs.folder import RunFolder
from runner.tracking import databases
from runner.tracking.uris import is_database, resolve_uri, scheme_of, sqlite_file, sqlite_uri

FOLDER_TAG, ID_TAG = "runner.folder", "runner.id"
STATUS = {"finished": "FINISHED", "interrupted": "KILLED", "failed": "FAILED"}
KEY_LENGTH = 250
SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # By default, one call to a server that is down blocks for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
}
# Each URI's clients, with their files' inodes.
_opened: dict[str, list[tuple[Any, int | None]]] = {}
_spellings = itertools.count(2)


def import_mlflow() -> Any:
    """Import MLflow with its telemetry off and its time-outs short."""
    for name, value in SETTINGS.items():
        os.environ.setdefault(name, value)
    import mlflow

    return mlflow


def check_store(uri: str) -> None:
    """Refuse a store that MLflow could not open with what is installed. This connects to none."""
    scheme = scheme_of(uri)
    if scheme in ("http", "https", "sqlite"):
        return
    if is_database(uri):
        databases.check_driver(uri)
        return
    cure = "Use sqlite:///PATH/mlflow.db, a database's URI, or a server's http(s) address"
    if scheme == "file":
        if os.environ.get("MLFLOW_ALLOW_FILE_STORE", "").lower() not in ("true", "1"):
            raise UsageError(f"{uri} is a folder, a kind of store that MLflow has retired. {cure}.")
        return
    mlflow = import_mlflow()
    try:
        mlflow.tracking._tracking_service.utils._tracking_store_registry.get_store_builder(uri)
    except mlflow.MlflowException as error:
        raise UsageError(
            f"MLflow knows no store for {uri}. {cure}, or install the plugin for {scheme}://."
        ) from error


def open_store(uri: str) -> Any:
    """Return a client. It is kept, unless its SQLite file has since been removed or replaced."""
    mlflow, file = import_mlflow(), sqlite_file(uri)
    opened = _opened.setdefault(uri, [])
    if file is None and not opened:
        check_store(uri)
        with databases.setting_up(uri):
            opened.append((mlflow.MlflowClient(uri), None))
    elif file and not (opened and opened[-1][1] == _inode(file)):
        # A new store points its default experiment at ./mlruns, which would litter the project.
        with databases.setting_up(uri), contextlib.chdir(file.parent):
            opened.append((_sqlite_client(uri, file, len(opened)), _inode(file)))
    return opened[-1][0]


def _sqlite_client(uri: str, file: Path, earlier: int) -> Any:
    """MLflow keeps a connection for each URI, so a new file needs a new spelling of its path."""
    mlflow, folder = import_mlflow(), file.parent.as_posix()
    if not re.search("[%?]", folder):
        return mlflow.MlflowClient(sqlite_uri(f"{folder}/{'./' * earlier}{file.name}", uri))
    # Versions of MLflow and SQLAlchemy disagree on escapes. A relative path needs none.
    client = mlflow.MlflowClient(sqlite_uri("./" * next(_spellings) + file.name, uri))
    if "MLFLOW_REGISTRY_URI" not in os.environ:
        client.search_registered_models(max_results=1)  # the registry, too, must connect from here
    return client


def _inode(file: Path) -> int | None:
    return file.stat().st_ino if file.exists() else None


def holds(folder: RunFolder, run: Any) -> bool:
    """Return whether this MLflow run was made from this folder."""
    try:
        return bool(folder.about()["id"] == run.data.tags[ID_TAG])
    except (OSError, UsageError, KeyError):
        return False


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
