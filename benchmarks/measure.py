"""Running a command on one core, and reading what a run of ours left behind. Linux only."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]
PEERS_PYTHON = ROOT / ".venv-peers/bin/python"
CORES = sorted(os.sched_getaffinity(0))


@dataclass
class Measured:
    began: float  # by the wall clock
    seconds: float
    output: str
    peak_mb: float  # of the process and its children together
    children_cpu: dict[float, float]  # seconds that its children have used, by the wall clock


def measure(
    command: list[str], folder: Path, *, pin: bool = True, cores: int = 1, **variables: str
) -> Measured:
    """Run a command to its end, on that many cores if `pin`, and otherwise on all."""
    taskset = ["taskset", "-c", ",".join(map(str, CORES[-cores:]))]
    environment = {**os.environ, "MLFLOW_DISABLE_TELEMETRY": "true", **variables}
    environment.pop("MLFLOW_TRACKING_URI", None)
    with tempfile.TemporaryFile("w+") as log:
        began, peak, children_cpu = time.time(), 0, {}
        process = psutil.Popen(
            [*taskset * pin, *command], cwd=folder, env=environment, stdout=log, stderr=log
        )
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
                children_cpu[time.time()] = sum(sum(child.cpu_times()[:2]) for child in family[1:])
            with contextlib.suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                process.wait(0.2)
        seconds = time.time() - began
        log.seek(0)
        output = log.read()
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{output}")
    return Measured(began, seconds, output, peak / 1e6, children_cpu)


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def train(overrides: list[str], folder: Path, **options) -> tuple[Measured, list[dict]]:
    """Our real command line. Returns the run's metrics too."""
    run = Path(tempfile.mkdtemp(dir=folder))
    command = [sys.executable, "-m", "runner", *overrides, f"hydra.run.dir={run}"]
    measured = measure(command, folder, **options)
    return measured, [json.loads(line) for line in (run / "metrics.jsonl").open()]


def second_half(points: list[dict]) -> tuple[dict, dict]:
    """The first and last point of the part of a run that is timed."""
    return points[len(points) // 2], points[-1]


def steady_speed(points: list[dict]) -> float:
    """Steps per second by the wall clock over the second half, with checkpoints and tracking."""
    first, last = second_half(points)
    return (last["step"] - first["step"]) / (last["time"] - first["time"])
