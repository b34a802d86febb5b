"""`crossq` beside `sac` in the first 100,000 steps of the MuJoCo envs: a table of docs/results.md.

Each run has its shipped preset and one thread. Its tests and its CPU time are kept, so a second
call carries on where the first one stopped.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from torch.utils.flop_counter import FlopCounterMode

from runner.config.compose import compose
from runner.config.schema import check_outline
from runner.core.files import write_json
from runner.launch.build import build
from runner.runs.folder import RunFolder
from runner.runs.metrics import read_points

STEPS, SHOWN, COUNTED = 100_000, (20_000, 50_000), 30
GOALS = {"HalfCheetah-v5": 7000, "Hopper-v5": 2000, "Walker2d-v5": 2400}


def overrides(env: str, policy: str) -> list[str]:
    return [f"env={env}", f"policy={policy}", "tracker=[]", "device=cpu", "engine.threads=1"]


def arithmetic(env: str, policy: str) -> float:
    """Return the floating-point operations in the matrix products of one env step's updates."""
    config = check_outline(compose([*overrides(env, policy), "trainer.warmup_steps=10"]).config)
    with ExitStack() as cleanup:
        trainer = build(config, cleanup).trainer
        while not trainer.gradient_steps:
            trainer.advance()
        with FlopCounterMode(display=False) as counter:
            trainer.learner.learn(COUNTED)
    return counter.get_total_flops() / COUNTED * config["trainer"]["update_per_step"]


def outcome(env: str, policy: str, seed: int, root: Path) -> dict:
    folder = root / f"{policy}-{env}-{seed}"
    if not (kept := folder / "outcome.json").exists():
        shutil.rmtree(folder, ignore_errors=True)  # a resumed run's CPU time would be short
        words = [*overrides(env, policy), f"seed={seed}", f"trainer.total_steps={STEPS}"]
        words += ["engine.mode=compiled", f"hydra.run.dir={folder}"]
        before = os.times()
        subprocess.run([sys.executable, "-m", "runner", *words], stdout=sys.stderr, check=True)
        seconds = sum(os.times()[2:4]) - sum(before[2:4])
        points = read_points(RunFolder(folder).metrics_file)
        tests = {p["step"]: p["test/return"] for p in points if "test/return" in p}
        write_json(kept, {"tests": tests, "minutes": seconds / 60})
    return json.loads(kept.read_bytes())


def line(env: str, policy: str, runs: list[dict]) -> str:
    means = [statistics.fmean(run["tests"][str(step)] for run in runs) for step in (*SHOWN, STEPS)]
    missed = policy == "crossq" and means[-1] < GOALS[env]
    columns = [
        env,
        f"`{policy}`",
        *(f"{mean:.0f}" for mean in means),
        ", ".join(f"{run['tests'][str(STEPS)]:.0f}" for run in runs),
        (f"{GOALS[env]}" + ", **missed**" * missed) * (policy == "crossq"),
        f"{arithmetic(env, policy) / arithmetic(env, 'sac'):.1f}",
        f"{statistics.fmean(run['minutes'] for run in runs):.1f}",
    ]
    return f"| {' | '.join(columns)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", choices=GOALS, default=list(GOALS))
    parser.add_argument("--policies", nargs="+", default=["crossq", "sac"])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--folder", type=Path, default=Path("outputs/fewer-steps"))
    options = parser.parse_args()
    steps = " | ".join(f"At {step:,}" for step in (*SHOWN, STEPS))
    print(f"| Env | Policy | {steps} | Each seed there | Goal | Arithmetic | CPU minutes |")
    print("|---" * 9 + "|")
    root = options.folder.absolute()
    for env in options.envs:
        for policy in options.policies:
            runs = [outcome(env, policy, seed, root) for seed in options.seeds]
            print(line(env, policy, runs), flush=True)


if __name__ == "__main__":
    main()
