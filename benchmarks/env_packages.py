"""Trains, kills, resumes, evaluates and exports on each package of docs/env-packages.md.

Each command runs in a fork of this process, which has imported torch and none of those packages. A
resume that calls itself exact must end as the uninterrupted run does. Any failure exits with 1.
"""

import argparse
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from multiprocessing.process import BaseProcess
from pathlib import Path

import onnxscript  # noqa: F401  (once, and not in each fork)
import torch
import torch._dynamo

import runner
import runner.launch.restoring
from runner.cli import main as cli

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
    "atari-v0": ("ale_py:Breakout-v0", 90),
}
TEST_STEPS, EVALUATED_STEPS = 5, 300  # of an episode, at most
TIMED = {"time", "train/seconds", "train/steps_per_second"}


class CheckError(Exception):
    pass


class Commands:
    """Runs the runner's commands in one folder, each in a process of its own."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._ahead = folder, list[str]()
        self._output, self._errors = folder / "output.txt", folder / "errors.txt"

    def start(self, words: list[str]) -> BaseProcess:
        process = multiprocessing.get_context("fork").Process(target=self._main, args=(words,))
        process.start()
        return process

    def _main(self, words: list[str]) -> None:
        os.chdir(self.folder)
        sys.path[:0] = self._ahead
        for stream, file in ((sys.stdout, self._output), (sys.stderr, self._errors)):
            os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), stream.fileno())
        sys.exit(cli.main(words))

    def errors(self) -> str:
        return " ".join(self._errors.read_text().split())[-1500:]

    def run(self, *words: str) -> str:
        (process := self.start(list(words))).join()
        if process.exitcode:
            raise CheckError(f"{words[0]} exited with {process.exitcode}: {self.errors()}")
        return self._output.read_text()

    def result(self, run: str) -> dict:
        return json.loads((self.folder / run / "result.json").read_text())

    def install_aside(self, requirement: str) -> None:
        """Put another version of a package ahead of the installed one, for these commands alone."""
        self._ahead = [str(self.folder / "packages")]
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
        subprocess.run([*pip, *self._ahead, requirement, "etils"], check=True)


def train_and_kill(commands: Commands, words: list[str], step: int) -> dict:
    """Send SIGKILL once the run has saved this step. Return its result.json."""
    process = commands.start([*words, "hydra.run.dir=killed"])
    checkpoint = commands.folder / f"killed/checkpoints/step-{step:012d}.npz"
    while process.is_alive() and not checkpoint.exists():
        time.sleep(0.005)
    process.kill()
    process.join()
    if not checkpoint.exists() or commands.result("killed")["status"] != "running":
        raise CheckError(f"the run was not killed in training: {commands.errors()}")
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
        commands.install_aside(cure[1])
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

    scoring = ["killed", "--episodes", "2", "--json", f"trainer.test_max_steps={EVALUATED_STEPS}"]
    scores = json.loads(commands.run("evaluate", *scoring))
    if len(scores["returns"]) != 2:
        raise CheckError(f"evaluate played {len(scores['returns'])} episodes, not 2")
    commands.run("export", "killed", "--output", "agent.onnx")  # which checks its own answers
    return f"{result['episodes']} episodes, resume {resumed}, evaluated, exported{note}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    failures = 0
    torch.set_num_threads(1)  # a fork must not inherit a pool of threads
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
