"""The ways a command ends early: the user's input, the training itself, or a signal."""

import difflib
import importlib.util
import signal
from collections.abc import Iterable
from types import ModuleType


class UsageError(Exception):
    """A mistake in the user's input. The message names the cause and the cure."""


class TrainingError(Exception):
    """A run that cannot go on, for a reason that the message explains in full."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM, raised once the run or the sweep has been saved."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.exit_status = 128 + number


def suggest(word: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence that offers the nearest known word, or else lists them."""
    choices = sorted(set(known))
    if nearest := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean {prefix}{nearest[0]}?"
    return f"Choose from: {', '.join(choices)}." if choices else ""


def install_hint(extra: str) -> str:
    return f"In the runner's checkout, run: pip install '.[{extra}]'"


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(f"{purpose} needs {module} ({error}). {install_hint(extra)}") from error


def require(module: str, extra: str, purpose: str) -> None:
    """Say now that an extra is missing, without the seconds that importing it would take."""
    if importlib.util.find_spec(module) is None:
        import_extra(module, extra, purpose)
