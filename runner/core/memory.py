"""Large arrays: refusing those that the machine cannot hold, and saving them in pieces."""

from collections.abc import Iterator, Sequence
from typing import Any

import psutil

from runner.core.allowance import allowed_memory
from runner.core.errors import UsageError
from runner.core.spaces import Array

PIECE_BYTES = 64_000_000
_BLOCK_BYTES = 1 << 21


def check_fits(nbytes: int, what: str, cure: str) -> None:
    """Refuse an allocation beyond the machine's memory, or a container's or SLURM's limit."""
    total, whose = psutil.virtual_memory().total, "this machine has"
    if (allowed := allowed_memory()) and allowed < total:
        total, whose = allowed, "this container or job is allowed"
    if nbytes > total:
        raise UsageError(
            f"{what} needs {nbytes / 1e9:,.1f} GB; {whose} {total / 1e9:,.1f} GB. {cure}"
        )


def block_rows(rows: Array) -> int:
    """Return how many rows to work on at once, so that temporaries stay in cache."""
    return max(1, _BLOCK_BYTES // rows.itemsize)


def blocks(length: int, step: int) -> Iterator[slice]:
    """Yield the slices that cut `length` rows into blocks of `step`."""
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def pieces(array: Array) -> list[Array]:
    """Return views for a state_dict, cut at places that do not move as the array fills."""
    step = max(1, PIECE_BYTES // max(1, array[:1].nbytes))
    return [array[block] for block in blocks(len(array), step)]


def fill_from(array: Array, saved: Sequence[Any]) -> None:
    """Fill an array from its saved `pieces`. A piece may be read only now, and only this once."""
    start = 0
    for piece in saved:
        array[start : start + len(piece)][...] = piece
        start += len(piece)
