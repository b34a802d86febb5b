"""Where MLflow's store is."""

import os
import re
from pathlib import Path

from runner.core import passwords
from runner.core.errors import UsageError

_SQLITE, _VARIABLE = "sqlite:///", "MLFLOW_TRACKING_URI"
_ON_SERVER = ("http", "https", "databricks", "postgresql", "mysql", "mssql")


def sqlite_file(uri: str) -> Path | None:
    """Return the file of a SQLite URI, and None for any other."""
    return Path(uri.removeprefix(_SQLITE)) if uri.startswith(_SQLITE) else None


def resolve_uri(configured: str | None) -> str:
    """Return the config's URI, or else MLFLOW_TRACKING_URI, or else a store under outputs/."""
    uri = configured or os.environ.get(_VARIABLE) or f"{_SQLITE}outputs/mlflow.db"
    if file := sqlite_file(uri):
        return _SQLITE + file.expanduser().absolute().as_posix()
    if re.split(r"[:+]", uri)[0] not in _ON_SERVER:
        source = "tracker.mlflow.uri" if configured else _VARIABLE
        raise UsageError(
            f"{source}={uri} is not a store that MLflow accepts. "
            "Use sqlite:///PATH/mlflow.db, a database's URI, or a server's http(s) address."
        )
    return uri


def with_password(uri: str, known: list[str]) -> str:
    """Return a saved URI, with its password if one of `known` or the environment has it."""
    return str(passwords.reveal(passwords.complete(uri, [os.environ.get(_VARIABLE, ""), *known])))
