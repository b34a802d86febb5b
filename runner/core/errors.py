"""The ways a command fails: through the user's input, or in training."""

import difflib
import importlib.util
import re
from collections.abc import Iterable
from types import ModuleType

from runner.core.passwords import redact

_ENDLESS_WORD = re.compile(r"(?<!\S)(\S{100})\S{900,}")


class ExplainedError(Exception):
    """An error whose message is all that the user needs. It holds no password."""

    def __init__(self, message: object = "") -> None:
        super().__init__(_ENDLESS_WORD.sub(r"\1...", redact(str(message))))

    def _render_traceback_(self) -> list[str]:
        """Return what IPython shows in place of the traceback."""
        return [f"{type(self).__name__}: {self}"]


class UsageError(ExplainedError):
    """A mistake in the user's input. The message names the cause and the cure."""


class TrainingError(ExplainedError):
    """A run that cannot go on, for a reason that the message explains in full."""


def describe_error(error: BaseException) -> str:
    """Return any error's type and message, without passwords."""
    return redact(f"{type(error).__name__}: {error}")


def suggest(word: str, known: Iterable[str], prefix: str = "") -> str:
    """Return a sentence that offers the nearest known word, or else lists them."""
    choices = sorted(set(known))
    if nearest := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean {prefix}{nearest[0]}?"
    return f"Choose from: {', '.join(choices)}." if choices else ""


def install_hint(extra: str) -> str:
    """Return the sentence that says how to install an extra."""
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
