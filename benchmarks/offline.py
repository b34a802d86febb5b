"""Each offline algorithm, and d3rlpy's CQL and IQL, on expert, medium and mixed data.

Every dataset and result is kept in --folder, so a second call does only what is missing. A result
is filed under its whole config, so a changed preset is run again. After a change to the code,
delete the folder.
"""

import argparse
import hashlib
import itertools
import json
import statistics
import subprocess
from pathlib import Path

import torch
from measure import ROOT, scratch
from offline_score import mean_return

import runner
from runner.config.compose import compose
from runner.data import Dataset
from runner.deploy.recording import record
from runner.launch.policies import load_policy
from runner.launch.saved import SavedRun
from runner.runs.checkpoints import Checkpoints

TEACHERS = {
    "CartPole-v1": "policy=ppo trainer.total_steps=40_960 trainer.step_per_epoch=1024",
    "Pendulum-v1": "policy=sac trainer.total_steps=12_000 trainer.step_per_epoch=250",
}
KINDS = ("expert", "medium", "mixed")
OURS = ("bc", "bcq", "cql", "crr", "iql", "td3_bc", "rebrac")
PEERS = ("d3rlpy-cql", "d3rlpy-iql")
BOX_ONLY = ("td3_bc", "rebrac", "d3rlpy-iql")
ROWS, NOISE, SEEDS = 24_000, 0.1, (3, 4, 5)
QUIET = ["tracker=[]", "device=cpu", "engine.threads=1"]
PEER_PYTHON = ROOT / ".venv-d3rlpy/bin/python"


def score(run: SavedRun, which: str = "last") -> float:
    policy = load_policy(run, which)

    @torch.no_grad()
    def act(obs):
        action = policy.act(policy.observe(torch.from_numpy(obs)), None).action
        return policy.action_map(action).numpy()

    return mean_return(run.config()["env"]["id"], act)


def make_datasets(env: str, folder: Path) -> dict[str, float]:
    """Returns the mean return in each dataset, and the scores of the expert and of chance."""
    with scratch() as runs:

        def train(name: str, words: str) -> SavedRun:
            overrides = [f"env={env}", *QUIET, *words.split(), f"hydra.run.dir={runs / name}"]
            return SavedRun.find(runner.run(overrides).path)

        chance = train("random", "policy=random trainer.total_steps=1")
        teacher = train("teacher", f"{TEACHERS[env]} trainer.keep_checkpoints=100")
        facts = {"random policy": score(chance), "expert policy": score(teacher, "best")}
        points = map(json.loads, teacher.folder.metrics_file.read_text().splitlines())
        tests = [point["test/return"] for point in points if "test/return" in point]
        halfway = statistics.fmean(facts.values())
        files = zip(tests, Checkpoints(teacher.folder).files(), strict=True)
        medium = SavedRun.find(min(files, key=lambda pair: abs(pair[0] - halfway))[1])
        sources = {"expert": [teacher], "medium": [medium], "mixed": [chance, medium, teacher]}
        seeds = itertools.count()
        for kind, agents in sources.items():
            parts = [record(run, ROWS // len(agents), next(seeds), noise=NOISE) for run in agents]
            Dataset.join([data for data, _ in parts]).save(folder / f"{kind}.hdf5")
            # Each agent counts equally. By episodes, short failures would swamp the mean.
            facts[kind] = statistics.fmean(summary.return_mean for _, summary in parts)
    return facts


def facts_of(env: str, folder: Path) -> dict[str, float]:
    file = folder / "facts.json"
    if not file.exists():
        folder.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(make_datasets(env, folder)))
    return json.loads(file.read_text())


def overrides_of(env: str, learner: str, dataset: Path, seed: int) -> list[str]:
    """No tests while training: offline, there is no env to choose a checkpoint by."""
    words = f"env={env} policy={learner.removeprefix('d3rlpy-')} seed={seed}"
    return [*words.split(), f"dataset={dataset}", "trainer.episode_per_test=0", *QUIET]


def write_job(folder: Path, learner: str, overrides: list[str]) -> Path:
    text = json.dumps(compose(overrides).config, sort_keys=True)
    job = folder / f"{learner}-{hashlib.sha256(text.encode()).hexdigest()[:12]}.json"
    job.write_text(text)
    return job


def run_ours(job: Path, overrides: list[str]) -> None:
    with scratch() as folder:
        # Runs this short would be eager by themselves, but many of them share each build.
        result = runner.run([*overrides, "engine.mode=compiled", f"hydra.run.dir={folder / 'run'}"])
        mean = score(SavedRun.find(result.path))
    update_ms = 1000 * result.train_seconds / result.gradient_steps
    job.with_suffix(".result").write_text(json.dumps({"return": mean, "update_ms": update_ms}))


def run_peer(jobs: list[Path], python: Path) -> None:
    command = [python.absolute(), Path(__file__).with_name("offline_peer.py").absolute(), *jobs]
    with scratch() as folder:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"d3rlpy failed:\n{done.stderr}")


def result_of(job: Path) -> dict[str, float] | None:
    file = job.with_suffix(".result")
    return json.loads(file.read_text()) if file.exists() else None


def add_peer_option(parser: argparse.ArgumentParser) -> None:
    help_ = "the Python of a venv with benchmarks/offline_peer.txt"
    parser.add_argument("--peer-python", type=Path, default=PEER_PYTHON, help=help_)


def print_table(env: str, facts: dict[str, float], returns: dict[str, dict[str, list]]) -> None:
    low, high = facts["random policy"], facts["expert policy"]

    def cell(values: list[float]) -> str:
        mean = statistics.fmean(values)
        spread = f" ± {statistics.stdev(values):.0f}" if len(values) > 1 else ""
        return f"{mean:.0f}{spread} ({(mean - low) / (high - low):.0%})"

    kinds = list(next(iter(returns.values())))
    print(f"\n{env}: random {low:.0f}, expert {high:.0f}\n")
    print(f"| | {' | '.join(kinds)} |\n|---|{'---|' * len(kinds)}")
    for name, row in ({"The data": {kind: [facts[kind]] for kind in kinds}} | returns).items():
        print(f"| {name} | {' | '.join(map(cell, row.values()))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=ROOT / "outputs/benchmarks/offline")
    for name, choices in {"envs": TEACHERS, "data": KINDS, "learners": OURS + PEERS}.items():
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=list(choices))
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    add_peer_option(parser)
    options = parser.parse_args()
    if set(options.learners) & set(PEERS) and not options.peer_python.exists():
        parser.error(f"{options.peer_python} does not exist. Make it, or name only our --learners.")
    for env in options.envs:
        folder = options.folder.absolute() / env
        facts, returns = facts_of(env, folder), {}
        for learner in options.learners:
            if env == "CartPole-v1" and learner in BOX_ONLY:
                continue
            jobs = {}
            for kind, seed in itertools.product(options.data, options.seeds):
                overrides = overrides_of(env, learner, folder / f"{kind}.hdf5", seed)
                jobs[kind, seed] = job = write_job(folder, learner, overrides)
                if learner in OURS and not result_of(job):
                    run_ours(job, overrides)
            if missing := [job for job in jobs.values() if not result_of(job)]:
                run_peer(missing, options.peer_python)
            returns[learner] = {
                kind: [result_of(jobs[kind, seed])["return"] for seed in options.seeds]
                for kind in options.data
            }
        if returns:
            print_table(env, facts, returns)


if __name__ == "__main__":
    main()
