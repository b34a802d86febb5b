"""What a database needs before MLflow can keep a store in it."""

import contextlib
from collections.abc import Iterator

from filelock import FileLock

from runner.core.errors import UsageError, install_hint
from runner.tracking.uris import scheme_of, sqlite_file

_LOCK = int.from_bytes(b"runner")  # the number of PostgreSQL's advisory lock


def check_driver(uri: str) -> None:
    """Refuse a database's URI that cannot be read, or whose driver is not installed."""
    import sqlalchemy

    try:
        url = sqlalchemy.make_url(uri)
        if "@" in (url.host or ""):  # the rest of a password, which messages would show as a host
            raise UsageError(f"{uri}: write each @ in the password as %40.")
        url.get_dialect().import_dbapi()
    except ImportError as error:
        driver, kind = url.get_driver_name(), url.get_backend_name()
        cure = f"Install it, or name one that you have, as in {kind}+DRIVER://."
        cure = install_hint("postgres") if driver == "psycopg" else cure
        raise UsageError(f"{uri} needs the driver {driver}. {cure}") from error
    except (sqlalchemy.exc.ArgumentError, ValueError):
        # The error may quote a part of the password.
        raise UsageError(
            f"{uri} is not a database's URI. Write KIND+DRIVER://USER:PASSWORD@HOST:PORT/NAME."
        ) from None


@contextlib.contextmanager
def setting_up(uri: str) -> Iterator[None]:
    """Keep other processes from opening the store. Those that make its tables together crash."""
    if file := sqlite_file(uri):
        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(file.with_name(f".{file.name}.lock")):
            yield
    elif scheme_of(uri) == "postgresql":
        import sqlalchemy

        try:
            connection = sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool).connect()
        except sqlalchemy.exc.DBAPIError as error:
            cause = " ".join(str(error.orig).split())
            raise UsageError(f"{uri} cannot be opened: {cause}") from error
        with connection:  # the server frees the lock when this closes, or its process dies
            connection.execute(sqlalchemy.select(sqlalchemy.func.pg_advisory_xact_lock(_LOCK)))
            yield
    else:
        yield
