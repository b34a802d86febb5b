"""The two ways a command fails: the user's input, or the training itself."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class UsageError(Exception):
    """A mistake in the user's input. The message names the cause and the cure."""


class TrainingError(Exception):
    """A run that cannot go on, for a reason that the message explains in full."""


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
