"""Kills runs of random settings with SIGKILL at random moments. One that says that it is exact must
end as if it never was: the same last and best agents, and the same curves.

Each try is a fork of this process, which has imported everything, so a kill "in start-up" falls
where it can do harm: while the config is built and the run's folder is made or read.
"""

import argparse
import json
import logging
import multiprocessing
import os
import random
import re
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import torch
from gymnasium.spaces import Discrete

import runner
import runner.launch.restoring
from runner.deploy.recording import record
from runner.launch.saved import SavedRun
from runner.runs.archive import load_tree
from runner.runs.metrics import read_points
from runner.tracking.mlflow_store import open_store
from runner.tracking.uris import resolve_uri
from runner.training import clock

# The users' envs, wrappers and callbacks are those of the tests.
sys.path.append(str(Path(__file__).absolute().parents[1] / "tests/support"))

COMMON = (
    "~preset device=cpu policy.hidden_sizes=[16] trainer.batch_size=16 trainer.total_steps=900 "
    "trainer.step_per_log=70"
)
DRIFTS = ["env=user_state:Drift", "env=user_state:Hardening", "env=user_state:SavedDrift"]
DRIFTS += [f"{DRIFTS[2]} +env.kwargs.source={source}" for source in ("numpy", "python", "module")]
DRIFTS += [f"{DRIFTS[2]} +env.kwargs.ordered=true", f"{DRIFTS[0]} +env.kwargs.source=numpy"]
CLOCKS = {"step", "time", "train/seconds", "train/steps_per_second"}
CLOCKS |= {"train/info/episode/t", "test/info/episode/t"}
PENDULUM = "env=Pendulum-v1 env.max_episode_steps=41"
HILL = "env=studies:Hill +test_env.kwargs.level=2"
OTHERS = [PENDULUM, "env=CartPole-v1", HILL, HILL]
WRAPPERS = [f"user_state.{name}" for name in ("Shaky", "Centred")]
WRAPPERS += ["gymnasium.wrappers.NormalizeReward", "gymnasium.wrappers.RecordEpisodeStatistics"]


def random_settings(rng: random.Random) -> list[str]:
    def one(*choices: str) -> str:
        return rng.choice(choices)

    def some(choices: list[str], key: str) -> list[str]:
        chosen = rng.sample(choices, rng.choice([0, 1, 1, 2]))
        return [f"+{key}.{name.rpartition('.')[2]}._target_={name}" for name in chosen]

    policy = one("dqn", "dqn", "c51", "sac", "td3", "ppo", "ppo", "a2c", "bc", "iql")
    offline = policy in ("bc", "iql")
    env = PENDULUM if offline or policy == "td3" else one(*DRIFTS, *OTHERS)
    env = "env=CartPole-v1" if env == PENDULUM and policy in ("dqn", "c51") else env
    wrappers = WRAPPERS + ["user_state.Novelty", "user_state.Slips"] * (env not in (PENDULUM, HILL))
    wrappers += ["gymnasium.wrappers.NormalizeObservation"] * (env not in DRIFTS and not offline)
    words = [COMMON, env, f"policy={policy} seed={rng.randrange(1000)}", *some(wrappers, "wrapper")]
    words += some(
        [f"user_state.{n}" for n in ("SetsRate", "PaysPerCheckpoint", "Plateau")], "callbacks"
    )
    words += [
        f"trainer.step_per_epoch={one('100', '170')} trainer.episode_per_test={one('1', '3')}",
        f"policy.normalize_obs={one('true', 'false')} policy.lr={one('1e-3', '1e-3', 'lin_1e-3')}",
        f"engine.mode={one('compiled', 'compiled', 'eager')}",
    ]
    cell = f"policy.memory={one('gru', 'lstm')} policy.memory_size=4 policy.sequence_length=4"
    memory = one("", "", cell)
    is_tensor = not offline and rng.random() < 0.25
    if is_tensor:  # it takes no wrappers and no curriculum
        env = (
            PENDULUM if policy == "td3" else one("env=CartPole-v1", "env=tensor_toys:TensorWalk-v0")
        )
        words = [COMMON, env, *(word for word in words[2:] if not word.startswith("+wrapper"))]
    if offline:
        return " ".join([*words, memory, "dataset=data.hdf5 trainer.total_steps=500"]).split()
    if is_tensor:
        words += ["collector=tensor"]
    else:
        words += env_settings(rng, env, has_room=len(words) < 7)
    words += [f"collector.num_envs={one('1', '2', '3')}"]
    if policy in ("ppo", "a2c"):
        words += [one("trainer.step_per_collect=48", "trainer.episode_per_collect=2")]
    else:
        words += ["trainer.warmup_steps=150 trainer.update_per_step=0.5"]
        words += [
            f"buffer={one('uniform', 'uniform', 'prioritized')} buffer.size={one('300', '2000')}"
        ]
    return " ".join([*words, memory]).split()


def env_settings(rng: random.Random, env: str, *, has_room: bool) -> list[str]:
    """A curriculum, wrappers and a collector, for envs that are stepped one by one."""

    def one(*choices: str) -> str:
        return rng.choice(choices)

    words = []
    if env == HILL:
        words += [one("+env.curriculum.level=lin_0_to_1", "+callbacks.p._target_=studies.Promotes")]
        words += [one("", *(f"+callbacks.g._target_=studies.{n}" for n in ("Gusts", "Weather")))]
    elif env not in DRIFTS:
        words += [one("", f"+env.curriculum.{'g' if env == PENDULUM else 'gravity'}=cos_5_to_12")]
    stacks = "wrapper=[frame_stack]", "wrapper=[action_repeat]", "wrapper=[reward_clip]" * has_room
    collector = one(*["sync"] * 8, "subprocess", "subprocess", "async")
    return [*words, one("", "", *stacks), f"collector={collector}"]


def launch(overrides: list[str]) -> multiprocessing.Process:
    def train() -> None:
        logging.disable()
        warnings.simplefilter("ignore")
        if not overrides[-1].startswith("hydra.run.dir=straight"):
            # These runs are over in seconds, so the clock must be quick for kills to meet it.
            clock.TRAINING_WAITS, clock.MOST_SHARE = 0.02, 0.5
        runner.run(overrides)

    process = multiprocessing.get_context("fork").Process(target=train)
    process.start()
    return process


def finish(overrides: list[str]) -> None:
    process = launch(overrides)
    process.join()
    assert process.exitcode == 0, overrides


def is_writing(folder: Path) -> bool:
    files = (name for _, _, names in os.walk(folder / "checkpoints") for name in names)
    return any(name.endswith(".partial") for name in files)


def kill_once(overrides: list[str], folder: Path, seconds: float, rng: random.Random) -> str | None:
    """Where the kill fell. None if the run was over first."""
    result = folder / "result.json"

    def stamp() -> int | None:
        return result.stat().st_mtime_ns if result.exists() else None

    before, process = stamp(), launch(overrides)

    def wait(condition) -> None:
        while process.is_alive() and not condition():
            time.sleep(0.0002)

    aim = rng.choice(["start-up", "training", "training", "write"])
    if aim != "start-up":
        wait(lambda: stamp() != before)
    process.join(rng.uniform(0, seconds * (0.4 if aim == "start-up" else 0.1)))
    if aim == "write":
        wait(lambda: is_writing(folder))
    process.kill()
    process.join()
    assert process.exitcode in (0, -9), overrides
    if process.exitcode == 0:
        return None
    return "start-up" if stamp() == before else "a write" if is_writing(folder) else "training"


def curves(folder: Path) -> dict[str, list[tuple[int, float]]]:
    found: dict[str, list[tuple[int, float]]] = {}
    for point in read_points(folder / "metrics.jsonl"):
        for name in point.keys() - CLOCKS:
            found.setdefault(name, []).append((point["step"], point[name]))
    return found


def is_midway(folder: Path) -> bool:
    """Whether a resume would load a checkpoint, and train or test on from it."""
    newest = max(folder.glob("checkpoints/step-*.npz"), default=None)
    if newest is None:
        return False
    state = load_tree(newest, only=("progress", "surroundings"))
    return (state["progress"]["tested_step"] or 0) < state["surroundings"]["total_steps"]


def check(folder: Path, straight: Path | None, tracked: bool, was_resumed: bool) -> str:
    """Returns "exact", or what the run says of itself. No `straight` run can be repeated under
    collector=async, so there only one that was never resumed may say that it is exact."""
    result = json.loads((folder / "result.json").read_text())
    assert result["status"] == "finished"
    if result["resume_exact"] and straight is None:
        assert not was_resumed
    elif result["resume_exact"]:
        for which in ("last", "best"):
            ours, theirs = (runner.load(path, which).state_dict() for path in (folder, straight))
            torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
        assert curves(folder) == curves(straight)
    if tracked:
        client, identity = open_store(resolve_uri(None)), SavedRun.find(folder).folder.about()["id"]
        (run,) = client.search_runs(["1"], f"tags.`runner.id` = '{identity}'")
        assert (run.info.run_id, run.info.status) == (result["mlflow_run_id"], "FINISHED")
        for name, points in curves(folder).items():
            history = client.get_metric_history(run.info.run_id, name)
            assert sorted((point.step, point.value) for point in history) == points, name
    reasons = {re.sub(r"env [\d, ]+", "an env ", each)[:60] for each in result["inexact_reasons"]}
    return "exact" if result["resume_exact"] else f"inexact: {'; '.join(sorted(reasons))}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--kills-per-run", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tracker", default="[mlflow]")
    parser.add_argument("--only", default="", help="a pattern that a run's overrides must hold")
    options = parser.parse_args()
    rng, kills, runs = random.Random(options.seed), Counter(), []
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    torch.set_num_threads(1)  # a thread pool would not survive the forks
    runner.run(f"{COMMON} {PENDULUM} policy=sac tracker=[] hydra.run.dir=teacher".split())
    record(SavedRun.find("teacher"), 1000, 0)[0].save(Path("data.hdf5"))
    runner.data.PrioritizedBuffer(
        Discrete(2), Discrete(2), size=2, alpha=1, beta=1
    )  # imports Numba
    while kills.total() < options.kills:
        settings, folder, straight = (
            random_settings(rng),
            Path(f"run-{len(runs)}"),
            Path(f"straight-{len(runs)}"),
        )
        if not re.search(options.only, " ".join(settings)):
            continue
        began, was_resumed = time.monotonic(), False
        finish([*settings, "tracker=[]", f"hydra.run.dir={straight}"])
        seconds = time.monotonic() - began
        first = [*settings, f"tracker={options.tracker}", f"hydra.run.dir={folder}"]
        for tries in range(options.kills_per_run + 1):
            overrides = [f"resume={folder}"] if (folder / "run.json").exists() else first
            if tries == options.kills_per_run or kills.total() == options.kills:
                finish(overrides)
                break
            if not (moment := kill_once(overrides, folder, seconds, rng)):
                break
            kills[moment] += 1
            was_resumed |= is_midway(folder)
        repeatable = "collector=async" not in settings
        runs.append((folder, straight if repeatable else None, settings, was_resumed))
        print(f"{kills.total()} kills: {' '.join(settings[7:])}", file=sys.stderr, flush=True)
    # Only now, since what this process imports would be in its forks.
    outcomes = Counter()
    for folder, straight, settings, was_resumed in runs:
        try:
            outcomes[check(folder, straight, options.tracker != "[]", was_resumed)] += 1
        except AssertionError as error:
            outcomes[f"DIFFERENT: {' '.join(settings)}: {str(error)[:200]}"] += 1
    different = sum(count for outcome, count in outcomes.items() if outcome.startswith("DIFFERENT"))
    where = ", ".join(f"{count} in {moment}" for moment, count in kills.most_common())
    print(f"{kills.total()} kills ({where}) in {len(runs)} runs: {different} differ in silence.")
    for outcome, count in outcomes.most_common():
        print(f"{count:6} {outcome}")
    sys.exit(different > 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        os.chdir(scratch)
        main()
