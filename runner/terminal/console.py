"""Printing. Users' text is never read as markup, and long lines are not broken."""

import logging
import os
import shlex
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from runner.core.passwords import redact
from runner.runs.folder import RunFolder
from runner.tracking.uris import resolve_uri

AS_WRITTEN: dict[str, Any] = {
    "markup": False,
    "highlight": False,
    "emoji": False,
    "soft_wrap": True,
}
out = Console(**AS_WRITTEN)
err = Console(**AS_WRITTEN, stderr=True)
_shell_folders: list[Path] = []


def error(message: str) -> None:
    """Print an error, without passwords."""
    err.print(f"Error: {redact(message)}", style="red")


def print_traceback(error: BaseException) -> None:
    """Print an exception with its traceback, without passwords."""
    err.print(redact("".join(traceback.format_exception(error))), end="")


def short(path: Path) -> str:
    """Return the path as one would type it here."""
    here = _shell_folders[-1] if _shell_folders else Path.cwd()
    return os.path.relpath(path, here) if path.is_relative_to(here) else str(path)


@contextmanager
def paths_from(folder: Path) -> Iterator[None]:
    """Show paths from this folder, while the process works in another than the user's shell."""
    _shell_folders.append(folder)
    try:
        yield
    finally:
        _shell_folders.pop()


def command(*words: str) -> str:
    """Return a command of the runner's, quoted for a shell."""
    return f"python -m runner {shlex.join(words)}"


def number(value: float | None) -> str:
    """Return a number as short text, or a dash for None."""
    if value is None:
        return "-"
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"


def table(left: Sequence[str], right: Sequence[str] = ()) -> Table:
    """Return an empty table.

    Text in the `left` columns may wrap, and numbers in the rest do not.
    """
    empty = Table(box=None, pad_edge=False)
    for name in left:
        empty.add_column(name, overflow="fold")
    for name in right:
        empty.add_column(name, justify="right", no_wrap=True)
    return empty


class LogPrinter(logging.Handler):
    """Prints the runner's log, and keeps its warnings."""

    def __init__(self, notices: Console) -> None:
        super().__init__()
        self._notices = notices
        self.warnings: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        """Print one message, without passwords."""
        message = redact(record.getMessage())
        if record.levelno < logging.WARNING:
            self._notices.print(message)
        else:
            self.warnings.append(message)
            # A progress bar redraws itself only around its own console's lines.
            console = self._notices if self._notices.is_terminal and err.is_terminal else err
            console.print(f"Warning: {message}", style="yellow")


def show_log(notices: Console | None = None) -> LogPrinter:
    """Print the runner's log from now on: warnings as errors are, and the rest on `notices`."""
    handler = LogPrinter(notices or out)
    logger = logging.getLogger("runner")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
    logging.getLogger("hydra.utils").disabled = True  # it logs each error that it also raises
    return handler


def curves(folder: RunFolder) -> str:
    """Return the address, or the command, that shows this run in MLflow."""
    uri = folder.about()["trackers"]["mlflow"]["uri"]
    if link := folder.tracking()["mlflow"].get("link"):
        return str(link)
    return command("ui") if uri == resolve_uri(None) else command("ui", "--uri", uri)
