"""Times a peer's training. It needs no package, so it runs in every peer's venv."""

import time
from collections.abc import Callable

TIMED_SECONDS = 4
LABEL = "Env steps per second:"


def print_speed(train: Callable[[], object], steps: int) -> None:
    """Call `train`, which takes `steps` env steps, for some seconds, and print the speed."""
    calls, began = 0, time.perf_counter()
    while (seconds := time.perf_counter() - began) < TIMED_SECONDS:
        train()
        calls += 1
    print(LABEL, calls * steps / seconds, flush=True)


def read_speed(output: str) -> float:
    """Return the speed that `print_speed` printed, whatever else the peer has printed."""
    return float(output.rpartition(LABEL)[2].split()[0])
