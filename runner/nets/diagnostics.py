"""Numbers that say how learning goes. Code notes them on the way, and the learner logs them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_gathering: ContextVar[dict[Any, Any] | None] = ContextVar("diagnostics", default=None)


def note(key: Any, value: Any) -> None:
    """Hand a number, or a tensor to take the mean of, to whoever is gathering.

    `key` is its name or, for a gradient's norm, the optimizer.
    """
    if (noted := _gathering.get()) is not None:
        noted[key] = value


@contextmanager
def gathered() -> Iterator[dict[Any, Any]]:
    """Yield a dict that takes in what is noted inside the block."""
    noted: dict[Any, Any] = {}
    token = _gathering.set(noted)
    try:
        yield noted
    finally:
        _gathering.reset(token)
