"""The whole command, from the shell's point of view, beside RL Zoo's tuned SAC on one core."""

import json
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
from measure import PEERS_PYTHON, measure, scratch, second_half, train
from workloads import WORKLOADS

PENDULUM = ["env=Pendulum-v1", "policy=sac", "device=cpu"]
ROUNDS = 3


def mean_return(folder: Path) -> float:
    run = next(folder.glob("*/result.json")).parent
    command = [sys.executable, "-m", "runner", "evaluate", str(run), "--json"]
    return statistics.fmean(json.loads(subprocess.check_output(command))["returns"])


def whole_command() -> None:
    with scratch() as folder:
        zoo = ["-m", "rl_zoo3.train", "--algo", "sac", "--env", "Pendulum-v1", "--seed", "0"]
        theirs = measure([str(PEERS_PYTHON), *zoo, "--device", "cpu"], folder).seconds
        print(f"RL Zoo's SAC: {theirs:.1f} s")
        for cache in ("empty", "warm"):
            done, points = train(PENDULUM, folder, RUNNER_CACHE_DIR=str(folder / "cache"))
            share = f"1/{theirs / done.seconds:.1f} of that"
            print(f"Ours, {cache} cache: {done.seconds:.1f} s, {share}")
        print(f"Return over 100 new episodes: {mean_return(folder):.1f}")
        for cores, pin in (("one core", True), ("all cores", False)):
            done, points = train(PENDULUM, folder, pin=pin, RUNNER_CACHE_DIR=str(folder / "cache"))
            # The first point is the test at step 0, so it comes after the first env steps.
            print(f"First test done, warm cache, {cores}: {points[0]['time'] - done.began:.1f} s")


def tracking_cost() -> None:
    """By the tracking process's CPU time: two runs differ in speed by more than MLflow costs."""
    work, shares = WORKLOADS["sac-64"], []
    for _ in range(ROUNDS):
        with scratch() as folder:
            done, points = train(work.overrides(2 * work.steps), folder)
        span = [point["time"] for point in second_half(points)]
        used = np.interp(span, list(done.children_cpu), list(done.children_cpu.values()))
        shares.append((used[1] - used[0]) / (span[1] - span[0]))
    print(f"MLflow's start-up and first half: {used[0]:.1f} s of CPU")
    print(f"Its share of the core in the second half: {statistics.median(shares):.1%}")


if __name__ == "__main__":
    whole_command()
    tracking_cost()
