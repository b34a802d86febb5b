"""The seconds that `runs` takes on 1,000 runs, from the command line.

The runs are copies of two real ones, as sweeps and as single runs, with MLflow's copies of their
files beside them. Each has its own seed, learning rate and budget, and one in ten was killed.
"""

import contextlib
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import yaml

RUNS, REPEATS = 1000, 7
RUNNER = [sys.executable, "-m", "runner"]
COMMANDS = [
    "runs",
    "runs env=Pendulum-v1 --since 7d --sort score",
    "runs policy.lr<3e-4 --sort policy.lr",
    "runs --json",
]


def train(folder, *words):
    budget = ["trainer.total_steps=2048", "engine.mode=eager", "tracker.mlflow.uri=sqlite:///x.db"]
    command = [*RUNNER, *words, *budget, f"hydra.run.dir={folder}"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return Path(folder)


def rewrite(file, text):
    file.unlink()  # it is a hard link to the original
    file.write_text(text)


def copy(original, path, number, rng):
    shutil.copytree(original, path, copy_function=os.link)
    config = yaml.safe_load((path / "config.yaml").read_text())
    config["seed"], config["policy"]["lr"] = number, rng.uniform(1e-5, 1e-3)
    config["trainer"]["total_steps"] += number
    rewrite(path / "config.yaml", yaml.safe_dump(config, sort_keys=False))
    about, result = (json.loads((path / name).read_text()) for name in ("run.json", "result.json"))
    about["created"] -= rng.uniform(0, 30 * 86_400)
    result["best_score"] = result["best_return"] = rng.gauss(0, 100)
    result["status"] = "finished" if number % 10 else "running"
    rewrite(path / "run.json", json.dumps(about, indent=2))
    rewrite(path / "result.json", json.dumps(result, indent=2))
    artifacts = Path("outputs/mlartifacts", uuid.uuid4().hex, "artifacts")
    (artifacts / "checkpoints").mkdir(parents=True)
    for name in ("config.yaml", "run.json", "result.json", "checkpoints/best.npz"):
        os.link(path / name, artifacts / name)


def seconds(command):
    began = time.perf_counter()
    done = subprocess.run([*RUNNER, *command.split()], check=True, capture_output=True, text=True)
    return time.perf_counter() - began, done.stdout.count("outputs")


def main():
    originals = [
        train("ppo", "env=CartPole-v1", "policy=ppo"),
        train("sac", "env=Pendulum-v1", "policy=sac", "trainer.warmup_steps=2000"),
    ]
    rng = random.Random(0)
    for number in range(RUNS):
        original = originals[number % 2]
        in_sweep = number < RUNS // 2
        where = f"sweeps/{number // 50}/{number % 50}" if in_sweep else f"env/{original}/{number}"
        copy(original, Path("outputs", where), number, rng)
    for command in COMMANDS:
        times, rows = zip(*(seconds(command) for _ in range(REPEATS)), strict=True)
        print(
            f"{command}: median {statistics.median(times):.2f} s, least {min(times):.2f} s, "
            f"{rows[0]:,} of {RUNS:,} runs shown"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        main()
