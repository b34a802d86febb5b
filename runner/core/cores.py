"""The cores that this process may use, and sharing them with other processes."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout


def core_ids() -> list[int]:
    """Return the cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


@contextmanager
def reserved(count: int, locks: Path, at_least: int = 0) -> Iterator[None]:
    """Wait for `count` cores that no other process with the same `locks` folder holds.

    `at_least` is how many to pretend that there are, for a user who wants them crowded.
    """
    names = [str(core) for core in core_ids()]
    names += [f"extra-{place}" for place in range(at_least - len(names))]
    machine = locks / socket.gethostname()
    machine.mkdir(parents=True, exist_ok=True)
    missing = min(count, len(names))
    with ExitStack() as held:
        # One process gathers at a time, since two that each held a part would wait for ever.
        with FileLock(machine / f"queue-{names[0]}"):
            while missing:
                for name in list(names):
                    with suppress(Timeout):
                        if missing:
                            held.enter_context(FileLock(machine / name, timeout=0))
                            names.remove(name)
                            missing -= 1
                time.sleep(0.05 if missing else 0)
        yield
