"""Kills runs with SIGKILL at random moments, and checks that each ends as if it never was.

Each try is a fork of this process, which has imported everything, so a kill "in start-up" falls
where it can do harm: while the config is built and the run's folder is made or read.
"""

import argparse
import json
import multiprocessing
import os
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch

import runner
import runner.config.restoring
from runner.analysis.recording import record
from runner.config.saved import SavedRun
from runner.runs.metrics import read_points
from runner.tracking.mlflow_store import open_store
from runner.tracking.uris import resolve_uri

COMMON = (
    "env=Pendulum-v1 ~preset device=cpu engine.mode=compiled policy.hidden_sizes=[32] "
    "trainer.episode_per_test=1 trainer.total_steps=6000 trainer.step_per_epoch=450 "
    "trainer.batch_size=32 policy.normalize_obs=true policy.lr=lin_1e-3"
)
TRAINERS = {
    "off-policy": "policy=sac trainer.warmup_steps=500 collector.num_envs=2",
    "on-policy": "policy=ppo trainer.step_per_collect=130 collector.num_envs=3",
    "offline": "policy=bc dataset=data.hdf5",
}


def launch(overrides: list[str]) -> multiprocessing.Process:
    process = multiprocessing.get_context("fork").Process(target=runner.run, args=(overrides,))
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
    process.join(rng.uniform(0, seconds * (0.4 if aim == "start-up" else 0.15)))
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
        for name in point.keys() - {"step", "time", "train/seconds"}:
            found.setdefault(name, []).append((point["step"], point[name]))
    return found


def check(folder: Path, straight: Path, tracked: bool) -> None:
    for which in ("last", "best"):
        ours, theirs = (runner.load(path, which).state_dict() for path in (folder, straight))
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert curves(folder) == curves(straight)
    result = json.loads((folder / "result.json").read_text())
    assert (result["status"], result["resume_exact"]) == ("finished", True)
    if tracked:
        client, identity = open_store(resolve_uri(None)), SavedRun.find(folder).folder.about()["id"]
        (run,) = client.search_runs(["1"], f"tags.`runner.id` = '{identity}'")
        assert (run.info.run_id, run.info.status) == (result["mlflow_run_id"], "FINISHED")
        for name, points in curves(folder).items():
            history = client.get_metric_history(run.info.run_id, name)
            assert sorted((point.step, point.value) for point in history) == points, name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tracker", default="[mlflow]")
    options = parser.parse_args()
    rng, kills, runs = random.Random(options.seed), Counter(), []
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    torch.set_num_threads(1)  # a thread pool would not survive the forks
    seconds = {}
    for name, settings in TRAINERS.items():
        overrides = f"{COMMON} {settings} tracker=[]".split()
        runner.run([*overrides, "trainer.total_steps=1", f"hydra.run.dir={name}-compiling"])
        began = time.monotonic()
        finish([*overrides, f"hydra.run.dir={name}"])
        seconds[name] = time.monotonic() - began
        if not Path("data.hdf5").exists():
            record(SavedRun.find(name), 1000, 0)[0].save(Path("data.hdf5"))
    for number, (name, settings) in enumerate(TRAINERS.items(), 1):
        goal = options.kills * number // len(TRAINERS)
        while kills.total() < goal:
            folder = Path(f"run-{len(runs)}")
            first = f"{COMMON} {settings} tracker={options.tracker} hydra.run.dir={folder}".split()
            for tries in range(11):
                overrides = [f"resume={folder}"] if (folder / "run.json").exists() else first
                if tries == 10 or kills.total() == goal:
                    finish(overrides)
                    break
                if not (moment := kill_once(overrides, folder, seconds[name], rng)):
                    break
                kills[moment] += 1
            runs.append((folder, Path(name)))
    for folder, straight in runs:
        check(folder, straight, options.tracker != "[]")
    where = ", ".join(f"{count} in {moment}" for moment, count in kills.most_common())
    print(f"{kills.total()} kills ({where}): all {len(runs)} runs equal the straight ones.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        os.chdir(scratch)
        main()
