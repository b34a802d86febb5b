"""Printing. Users' text is never read as markup, and long lines are not broken."""

import logging
import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.table import Table

from runner.runs.folder import RunFolder
from runner.tracking.uris import resolve_uri, without_password

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)
_shell_folders: list[Path] = []


def error(message: str) -> None:
    err.print(f"Error: {without_password(message)}", style="red")


def short(path: Path) -> str:
    """The path as one would type it here."""
    here = _shell_folders[-1] if _shell_folders else Path.cwd()
    return os.path.relpath(path, here) if path.is_relative_to(here) else str(path)


@contextmanager
def paths_from(folder: Path) -> Iterator[None]:
    """While the process works in another folder than the user's shell."""
    _shell_folders.append(folder)
    try:
        yield
    finally:
        _shell_folders.pop()


def command(*words: str) -> str:
    return f"python -m runner {shlex.join(words)}"


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"


def table(left: Sequence[str], right: Sequence[str] = ()) -> Table:
    """With these headings. Text in the `left` columns may wrap, and numbers in the rest do not."""
    empty = Table(box=None, pad_edge=False)
    for name in left:
        empty.add_column(name, overflow="fold")
    for name in right:
        empty.add_column(name, justify="right", no_wrap=True)
    return empty


class _Handler(logging.Handler):
    notices = out

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            self.notices.print(record.getMessage())
        else:
            # A progress bar redraws itself only around its own console's lines.
            console = self.notices if self.notices.is_terminal and err.is_terminal else err
            console.print(f"Warning: {without_password(record.getMessage())}", style="yellow")


def show_log(notices: Console = out) -> None:
    handler = _Handler()
    handler.notices = notices
    logger = logging.getLogger("runner")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
    logging.getLogger("hydra.utils").disabled = True  # it logs each error that it also raises


def curves(folder: RunFolder) -> str:
    """The address, or the command, that shows this run in MLflow."""
    uri = folder.about()["trackers"]["mlflow"]["uri"]
    if link := folder.tracking()["mlflow"].get("link"):
        return str(link)
    return command("ui") if uri == resolve_uri(None) else command("ui", "--uri", uri)
