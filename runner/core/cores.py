"""The cores that this process may use, and sharing them with other processes."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from runner.core.allowance import allowed_cpus

# A sweep's job has OMP_NUM_THREADS=1 whatever the user has set, so it gets their value in this.
USERS_THREADS = "RUNNER_OMP_NUM_THREADS"


def core_ids() -> list[int]:
    """Return the cores that this process may run on, but no more than it may keep busy."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))[: allowed_cpus()]
    return list(range(os.cpu_count() or 1))[: allowed_cpus()]


def within_thread_limit(threads: int) -> int:
    """Return this many threads, or as many as the user's OMP_NUM_THREADS allows."""
    text = os.environ.get(USERS_THREADS, os.environ.get("OMP_NUM_THREADS", ""))
    outermost = text.partition(",")[0].strip()  # it may have a number for each level of nesting
    return min(threads, int(outermost) or threads) if outermost.isdecimal() else threads


def local_locks(locks: Path) -> Path:
    """Return the folder in `locks` for the processes that draw on the same cores and GPUs."""
    # Two of SLURM's jobs on one node may both call their own core, or their own GPU, number 0.
    folder = locks / socket.gethostname() / os.environ.get("SLURM_JOB_ID", "")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def reserved(count: int, locks: Path, at_least: int = 0) -> Iterator[None]:
    """Wait for `count` cores that no other process with the same `locks` folder holds.

    `at_least` is how many to pretend that there are, for a user who wants them crowded.
    """
    names = [str(core) for core in core_ids()]
    names += [f"extra-{place}" for place in range(at_least - len(names))]
    machine = local_locks(locks)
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
