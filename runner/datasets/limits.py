"""What a file may declare. A small file can claim any shape, so each is checked before its read."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

MOST_IN_ROW = 1 << 24  # numbers in one observation or action
MOST_CHOICES = 1 << 16  # of a discrete space that is inferred
MOST_LEVELS = 32  # of groups within groups
_MOST_PACKING = 10_000  # gzip reaches 1,032
_ALWAYS_ALLOWED = 100_000_000  # bytes


class DataError(Exception):
    """Something wrong with a dataset, in words that follow its name."""


def listed(names: Iterable[str], most: int = 24) -> str:
    """Return the names for a message, with the middle of a long list left out."""
    shown = [name if len(name) <= 60 else f"{name[:57]}..." for name in names]
    if len(shown) > most:
        shown[most - 1 : -1] = [f"... ({len(shown) - most:,} more)"]
    return ", ".join(shown) or "none"


def check_row(name: str, shape: Sequence[int]) -> None:
    """Refuse a row of more numbers than any observation has."""
    if min(shape, default=0) < 0 or math.prod(max(1, n) for n in shape) > MOST_IN_ROW:
        raise DataError(
            f"{name} declares rows of the shape {tuple(shape)}. A row may hold up to "
            f"{MOST_IN_ROW:,} numbers."
        )


def check_packing(nbytes: int, file_size: int, what: str) -> None:
    """Refuse to read far more than a file of this size can hold."""
    if nbytes > max(_ALWAYS_ALLOWED, _MOST_PACKING * file_size):
        raise DataError(
            f"it has {file_size:,} bytes, and declares {nbytes:,} for {what}. A file may unpack to "
            f"{_MOST_PACKING:,} times its size. Was it written to its end?"
        )


def check_described(name: str, description: Any) -> None:
    """Refuse a space, as the runner or Minari describes it in JSON, whose values are too large."""
    check_row(name, [_numbers_in(description, name)])


def _numbers_in(node: Any, name: str) -> int:
    if isinstance(node, list):
        return sum(_numbers_in(each, name) for each in node if isinstance(each, dict))
    if not isinstance(node, dict):
        return 0
    shape = node.get("n") if node.get("type") == "MultiBinary" else node.get("shape")
    if isinstance(shape, list | int):
        check_row(name, shape := shape if isinstance(shape, list) else [shape])
        return int(math.prod(shape))
    return _numbers_in([each for each in node.values() if isinstance(each, dict)], name) + sum(
        _numbers_in(each, name) for each in node.values() if isinstance(each, list)
    )
