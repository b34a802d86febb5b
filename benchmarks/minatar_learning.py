"""Trains `dqn` or `pqn` on MinAtar with its preset, and prints the training return at the end.

That return includes exploration, as the curves of Young and Tian, 2019, do. A second call carries
on where the first one stopped.
"""

import argparse
import statistics
import subprocess
import sys
from pathlib import Path

from runner.runs.folder import RunFolder
from runner.runs.metrics import read_points

# Their DQN's training returns at 1,000,000 steps, with all six actions, as read from their plot.
GOALS = {"Breakout": 9, "SpaceInvaders": 33}
LAST_SHARE = 0.05  # of the run, over which the return is averaged


def trained(policy: str, game: str, seed: int, steps: int, root: Path) -> RunFolder:
    """Return a finished run, after starting or resuming it."""
    run = RunFolder(root / f"{policy}-{game}-{steps}-seed-{seed}")
    words = [f"resume={run.path}"]
    if not run.exists():
        words = [f"env=MinAtar/{game}-v0", f"policy={policy}", f"seed={seed}", "tracker=[]"]
        words += [f"trainer.total_steps={steps}", "device=cpu", "engine.threads=1"]
        words.append(f"hydra.run.dir={run.path}")
    elif run.result().status == "finished":
        return run
    subprocess.run([sys.executable, "-m", "runner", *words], stdout=sys.stderr, check=True)
    return run


def training_return(run: RunFolder) -> float:
    """Return the mean over the training episodes that ended in the last part of a run."""
    points = [point for point in read_points(run.metrics_file) if "train/return" in point]
    last = [point for point in points if point["step"] > (1 - LAST_SHARE) * points[-1]["step"]]
    # Points are evenly spaced, so one with longer episodes stands for fewer of them.
    weights = [1 / point["train/length"] for point in last]
    return statistics.fmean([point["train/return"] for point in last], weights)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policy", choices=["dqn", "pqn"], default="dqn")
    parser.add_argument("--games", nargs="+", choices=GOALS, default=list(GOALS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--folder", type=Path, default=Path("outputs/minatar"))
    options = parser.parse_args()
    root = options.folder.absolute()
    print("| Game | Goal | Each seed | Mean | Minutes a run |\n" + "|---" * 5 + "|", flush=True)
    for game in options.games:
        runs = [trained(options.policy, game, n, options.steps, root) for n in options.seeds]
        returns = [training_return(run) for run in runs]
        mean = statistics.fmean(returns)
        cells = [game, str(GOALS[game]), ", ".join(f"{value:.1f}" for value in returns)]
        cells.append(f"{mean:.1f}" + ", **missed**" * (mean < GOALS[game]))
        cells.append(f"{statistics.fmean(run.result().train_seconds for run in runs) / 60:.1f}")
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
