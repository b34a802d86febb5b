"""Where MLflow's store is, and keeping its password out of files and messages."""

import os
import re
from pathlib import Path

from runner.errors import UsageError

_SQLITE = "sqlite:///"
_PASSWORD = re.compile(r"(\w://[^\s:/@]*):[^\s/]*@")
_ON_SERVER = ("http", "https", "databricks", "postgresql", "mysql", "mssql")


def without_password(text: str) -> str:
    return _PASSWORD.sub(r"\1@", text)


def sqlite_file(uri: str) -> Path | None:
    return Path(uri.removeprefix(_SQLITE)) if uri.startswith(_SQLITE) else None


def resolve_uri(configured: str | None) -> str:
    """The config's URI, or else MLFLOW_TRACKING_URI, or else a store under outputs/."""
    uri = configured or os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}outputs/mlflow.db"
    if file := sqlite_file(uri):
        return _SQLITE + file.expanduser().absolute().as_posix()
    if re.split(r"[:+]", uri)[0] not in _ON_SERVER:
        source = "tracker.mlflow.uri" if configured else "MLFLOW_TRACKING_URI"
        raise UsageError(
            f"{source}={without_password(uri)} is not a store that MLflow accepts. "
            "Use sqlite:///PATH/mlflow.db, a database's URI, or a server's http(s) address."
        )
    return uri


def with_password(uri: str, known: list[str]) -> str:
    """A saved URI, with its password if one of `known` or the environment has it."""
    candidates = [*known, os.environ.get("MLFLOW_TRACKING_URI", "")]
    return next((full for full in candidates if without_password(full) == uri), uri)
