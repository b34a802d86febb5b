"""Where MLflow's store and its artifacts are."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from runner.core import passwords

SQLITE, URI_VARIABLE = "sqlite:///", "MLFLOW_TRACKING_URI"
ARTIFACTS = "mlartifacts"
_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")


def scheme_of(uri: str) -> str:
    """Return the URI's scheme without any driver, and nothing for a path."""
    found = re.match(r"([a-z][\w.-]+)(\+\w+)?:|(databricks(-uc)?)$", uri, re.IGNORECASE)
    return (found[1] or found[3]).lower() if found else ""


def is_database(uri: str) -> bool:
    """Return whether MLflow opens it itself, through SQLAlchemy."""
    return scheme_of(uri) in _DATABASES


def sqlite_file(uri: str) -> Path | None:
    """Return the file of a SQLite URI, and None for any other."""
    path = uri.removeprefix(SQLITE).partition("?")[0]
    return Path(unquote(path)) if uri.startswith(SQLITE) else None


def sqlite_uri(path: str, options_of: str = "") -> str:
    """Return the URI of a SQLite file, with the options that another URI has after its `?`."""
    escaped = re.sub(r"%(?=[0-9a-fA-F]{2})", "%25", path).replace("?", "%3F")
    return SQLITE + escaped + "".join(options_of.partition("?")[1:])


def resolve_uri(configured: str | None) -> str:
    """Return the config's URI, or else MLFLOW_TRACKING_URI, or else a store under outputs/."""
    uri = configured or os.environ.get(URI_VARIABLE) or f"{SQLITE}outputs/mlflow.db"
    if file := sqlite_file(uri):
        return sqlite_uri(file.expanduser().absolute().as_posix(), uri)
    return path_as_uri(uri)


def path_as_uri(place: str) -> str:
    """Return a path as an absolute file: URI, and any URI as it is."""
    return place if scheme_of(place) else Path(place).expanduser().absolute().as_uri()


def default_artifacts(uri: str, project: Path) -> str:
    """Return where a new experiment keeps its files, if its store has no place for them."""
    file = sqlite_file(uri)
    return ((file.parent if file else project / "outputs") / ARTIFACTS).as_uri()


def with_password(uri: str, known: list[str]) -> str:
    """Return a saved URI, with its password if one of `known` or the environment has it."""
    secrets = [os.environ.get(URI_VARIABLE, ""), *known]
    return str(passwords.reveal(passwords.complete(uri, secrets)))
