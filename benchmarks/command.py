"""The whole command, from the shell's point of view, beside RL Zoo's tuned SAC on one core."""

import json
import statistics
import subprocess
import sys
from pathlib import Path

from measure import PEERS_PYTHON, measure, scratch, steady_speed, train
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
    work = WORKLOADS["sac-64"]
    for cores, pin in (("on the trainer's core", True), ("free to use another core", False)):
        speeds: dict[str, list[float]] = {"[mlflow]": [], "[]": []}
        for _ in range(ROUNDS):
            for tracker, values in speeds.items():
                with scratch() as folder:
                    overrides = [*work.overrides(work.steps), f"tracker={tracker}"]
                    values.append(steady_speed(train(overrides, folder, pin=pin)[1]))
        tracked, untracked = map(statistics.median, speeds.values())
        print(f"MLflow's cost, {cores}: {untracked / tracked - 1:.1%} of training time")


if __name__ == "__main__":
    whole_command()
    tracking_cost()
