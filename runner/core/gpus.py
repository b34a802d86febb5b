"""Shares a machine's GPUs out among the jobs of a sweep."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from runner.core.cores import local_locks

_locks: Path | None = None
_last_taken = 0


@contextmanager
def shared_through(locks: Path) -> Iterator[None]:
    """Inside, share the GPUs with the processes that name the same `locks` folder."""
    global _locks
    before, _locks = _locks, locks
    try:
        yield
    finally:
        _locks = before


def are_shared() -> bool:
    """Return whether this process shares the GPUs with other jobs."""
    return _locks is not None


def take_one(indices: range, held: ExitStack) -> int:
    """Return one of these GPUs, and count this process on it until `held` ends.

    No GPU gets a further job while another has fewer places taken.
    """
    global _last_taken
    if _locks is None:
        return indices[0]
    folder = local_locks(_locks)
    # A process keeps some memory on each GPU that it has used, so it prefers its last.
    order = sorted(indices, key=lambda index: index != _last_taken)
    places = ((place, index) for place in itertools.count() for index in order)
    while True:
        place, index = next(places)
        with suppress(Timeout):
            held.enter_context(FileLock(folder / f"gpu-{index}-{place}", timeout=0))
            _last_taken = index
            return index
