"""Trains, kills, resumes, evaluates and exports on each package of docs/env-packages.md.

Each step is a command of its own, as a user types it. A resume that calls itself exact must end as
the uninterrupted run does. The exit status is 1 if anything fails.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

import runner

COMMON = (
    "policy=ppo tracker=[] device=cpu engine.mode=eager engine.threads=1 collector.num_envs=1 "
    "policy.hidden_sizes=[32] trainer.repeat_per_collect=1 trainer.episode_per_test=1"
)
EPOCHS = 10
KILLED_AFTER = 7  # epochs, by when more than two episodes have ended
# The env, and the steps of an epoch.
CASES = {
    "dm_control": ("dm_control/cartpole-balance-v0", 450),
    "minigrid": ("MiniGrid-DoorKey-5x5-v0", 120),
    "babyai": ("BabyAI-GoToLocal-v0", 40),
    "minatar": ("MinAtar/Breakout-v1", 40),
    "popgym": ("popgym-RepeatPreviousEasy-v0", 40),
    "highway": ("highway-fast-v0", 14),
    "maze": ("PointMaze_UMaze-v3", 140),
    "fetch": ("FetchReach-v4", 24),
    "atari": ("BreakoutNoFrameskip-v4", 150),
    "atari-v0": ("ale_py:Breakout-v0", 150),
}
TEST_STEPS = 20  # in training. `evaluate` plays up to a whole episode of dm_control's.
TIMED = {"time", "train/seconds", "train/steps_per_second"}


class CheckError(Exception):
    pass


class Commands:
    """Runs the runner in one folder."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.environment = folder, dict(os.environ)

    def start(self, words: list[str]) -> subprocess.Popen[str]:
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [sys.executable, "-m", "runner", *words]
        return subprocess.Popen(command, cwd=self.folder, env=self.environment, text=True, **pipes)

    def run(self, *words: str) -> str:
        process = self.start(list(words))
        output, errors = process.communicate()
        if process.returncode:
            raise CheckError(f"{words[0]} exited with {process.returncode}: {errors[-1500:]}")
        return output

    def result(self, run: str) -> dict:
        return json.loads((self.folder / run / "result.json").read_text())

    def install_aside(self, requirement: str, target: Path) -> None:
        """Put another version of a package ahead of the installed one, for these commands alone."""
        if not target.exists():
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
            subprocess.run([*pip, "--target", str(target), requirement, "etils"], check=True)
        paths = [str(target), *filter(None, [os.environ.get("PYTHONPATH")])]
        self.environment["PYTHONPATH"] = os.pathsep.join(paths)


def train_and_kill(commands: Commands, words: list[str], step: int) -> dict:
    """Send SIGKILL once the run has saved this step. Return its result.json."""
    process = commands.start([*words, "hydra.run.dir=killed"])
    checkpoint = commands.folder / f"killed/checkpoints/step-{step:012d}.npz"
    while process.poll() is None and not checkpoint.exists():
        time.sleep(0.005)
    process.kill()
    errors = process.communicate()[1]
    if not checkpoint.exists() or commands.result("killed")["status"] != "running":
        raise CheckError(f"the run was not killed in training: {errors[-1500:]}")
    return commands.result("killed")


def compare(first: Path, second: Path) -> None:
    for which in ("last", "best"):
        ours, theirs = (runner.load(run, which).state_dict() for run in (first, second))
        if ours.keys() != theirs.keys() or not all(torch.equal(ours[k], theirs[k]) for k in ours):
            raise CheckError(f"the resume calls itself exact, and its {which} agent differs")
    if curves(first) != curves(second):
        raise CheckError("the resume calls itself exact, and its curves differ")


def curves(run: Path) -> list[dict]:
    lines = (run / "metrics.jsonl").read_text().splitlines()
    return [{k: v for k, v in json.loads(line).items() if k not in TIMED} for line in lines]


def check(name: str, scratch: Path) -> str:
    """Return a line that says how the case went, or raise CheckError."""
    (env, epoch), commands = CASES[name], Commands(scratch / name)
    commands.folder.mkdir()
    words = [f"env={env}", *COMMON.split(), f"trainer.test_max_steps={TEST_STEPS}"]
    words += [f"trainer.step_per_{each}={epoch}" for each in ("collect", "epoch", "log")]
    words += [f"trainer.total_steps={EPOCHS * epoch}", f"trainer.keep_checkpoints={EPOCHS}"]
    note = ""
    try:
        commands.run(*words, "hydra.run.dir=straight")
    except CheckError as error:
        if not (cure := re.search(r"pip install (mujoco==\S+)", str(error))):
            raise
        commands.install_aside(cure[1], scratch / cure[1])
        commands.run(*words, "hydra.run.dir=straight")
        note = f", with {cure[1]}"

    killed = train_and_kill(commands, words, KILLED_AFTER * epoch)
    if killed["episodes"] < 2:
        raise CheckError(f"only {killed['episodes']} episodes had ended before the kill")
    commands.run("resume=killed")
    result = commands.result("killed")
    if (result["status"], result["env_steps"]) != ("finished", EPOCHS * epoch):
        raise CheckError(f"the resume ended as {result['status']} at {result['env_steps']}")
    if result["resume_exact"]:
        compare(commands.folder / "straight", commands.folder / "killed")
    resumed = "exact" if result["resume_exact"] else f"inexact {result['inexact_reasons']}"

    scoring = ["killed", "--episodes", "2", "--json", "trainer.test_max_steps=1000"]
    scores = json.loads(commands.run("evaluate", *scoring))
    if len(scores["returns"]) != 2:
        raise CheckError(f"evaluate played {len(scores['returns'])} episodes, not 2")
    commands.run("export", "killed", "--output", "agent.onnx")  # which checks its own answers
    return f"{result['episodes']} episodes, resume {resumed}, evaluated, exported{note}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        for name in parser.parse_args().only:
            try:
                line = check(name, Path(scratch))
            except CheckError as error:
                line, failures = f"FAILED: {error}", failures + 1
            print(f"{CASES[name][0]}: {line}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
