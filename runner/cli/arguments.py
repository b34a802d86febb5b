"""What the commands' parsers share."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from runner.core.errors import UsageError
from runner.core.settings import Count, CountOrZero, check_value


class Parser(argparse.ArgumentParser):
    """Parses a command's arguments, and raises UsageError for a mistake."""

    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(f"python -m runner {command}", description=description, allow_abbrev=False)

    def add_run(self) -> None:
        """Add the argument RUN."""
        self.add_argument("run", metavar="RUN", help="a run's folder, a checkpoint or an MLflow id")

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\n{self.format_usage().strip()}")


def _whole_number(annotation: Any) -> Callable[[str], int]:
    def number(text: str) -> int:
        try:
            return int(check_value(annotation, int(text) if text.isdecimal() else float(text), "N"))
        except UsageError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return number


count, seed = _whole_number(Count), _whole_number(CountOrZero)


def new_file(text: str) -> Path:
    """Return an output's path. Refuse it now if writing it later would fail, or destroy a file."""
    path = Path(text).expanduser()
    if path.exists():
        raise argparse.ArgumentTypeError(f"{path} exists. Remove it, or choose another name.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return path


def new_file_ending_in(*suffixes: str) -> Callable[[str], Path]:
    """Return an argument type for a new file with one of these suffixes."""

    def file(text: str) -> Path:
        if Path(text).suffix.lower() not in suffixes:
            raise argparse.ArgumentTypeError(f"{text} must end in {' or '.join(suffixes)}.")
        return new_file(text)

    return file
