"""The MuJoCo results in docs/results.md, beside those that Tianshou published.

Each cell is one multirun with the shipped preset. A second call resumes what was stopped, and skips
the cells whose test curves are in benchmarks/curves. Delete a cell's folder there to run it again.
"""

import argparse
import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

import numpy as np

from runner.core.files import write_json
from runner.launch.saved import SavedRun, save_config
from runner.report.sources import SECONDS, TEST, read_folders
from runner.runs.folder import RunFolder
from runner.runs.metrics import read_points

CURVES = Path(__file__).with_name("curves")


@dataclass(frozen=True)
class Cell:
    policy: str
    env: str
    seeds: int
    published: int  # in examples/mujoco/README.md of Tianshou 0.4.5
    deviation: int
    steps: int = 1_000_000
    first_seed: int = 0  # later, where the first seeds took part in choosing the preset

    @property
    def name(self) -> str:
        return f"{self.policy}-{self.env}"


CELLS = [
    Cell("ppo", "Hopper-v5", 5, 2609, 701, first_seed=5),
    Cell("ppo", "HalfCheetah-v5", 5, 5784, 1244),
    Cell("ppo", "Walker2d-v5", 5, 3589, 757),
    Cell("a2c", "Hopper-v5", 3, 1253, 458),
    Cell("a2c", "HalfCheetah-v5", 3, 1830, 1068),
    Cell("npg", "Hopper-v5", 3, 1915, 551),
    Cell("npg", "HalfCheetah-v5", 3, 3485, 717),
    Cell("trpo", "Hopper-v5", 3, 2046, 1038),
    Cell("trpo", "HalfCheetah-v5", 3, 4471, 805),
    Cell("sac", "HalfCheetah-v5", 2, 12139, 1049),
    Cell("td3", "Hopper-v5", 2, 3472, 117),
    Cell("reinforce", "InvertedPendulum-v5", 3, 1000, 0),
    Cell("ddpg", "InvertedPendulum-v5", 3, 1000, 0, steps=100_000),
]


def run(cell: Cell, folder: Path, jobs: int) -> None:
    words = [f"resume={folder}"]
    if not folder.exists():
        seeds = ",".join(str(cell.first_seed + n) for n in range(cell.seeds))
        words = ["-m", f"env={cell.env}", f"policy={cell.policy}", f"seed={seeds}", "device=cpu"]
        words += [f"trainer.total_steps={cell.steps}", f"hydra.sweep.dir={folder}"]
        words += ["hydra/launcher=joblib", f"hydra.launcher.n_jobs={jobs}"] * (jobs > 1)
    subprocess.run([sys.executable, "-m", "runner", *words], stdout=sys.stderr, check=True)


def keep_curve(whole: RunFolder, kept: RunFolder) -> None:
    """As much of a run's folder as `report` needs for the tests, with nothing of this machine."""
    kept.path.mkdir(parents=True)
    lines, seconds = [], 0
    for point in read_points(whole.metrics_file):
        seconds = round(point.get(SECONDS, seconds))
        if TEST in point:
            lines.append({"step": point["step"], TEST: round(point[TEST], 1), SECONDS: seconds})
    size = kept.metrics_file.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    config = SavedRun(whole).config() | {"tracker": {}}
    save_config(kept, config)
    about = {key: whole.about()[key] for key in ("name", "created", "preset", "versions")}
    typed = [word for word in whole.about()["overrides"] if not word.startswith("hydra")]
    write_json(kept.about_file, about | {"overrides": typed})
    outcome = {key: whole.report()[key] for key in ("status", "env_steps", "resume_exact")}
    write_json(kept.result_file, outcome | {"metrics_bytes": size})


def line(cell: Cell) -> str:
    runs = read_folders([CURVES / cell.name]).runs
    returns = np.array([run.metrics[TEST][1] for run in runs])
    at_peak, final = returns[:, returns.mean(0).argmax()], returns[:, -1]
    minutes = np.mean([run.metrics[SECONDS][1, -1] for run in runs]) / 60
    columns = [
        cell.env,
        f"`{cell.policy}`",
        f"{at_peak.mean():.0f} ± {at_peak.std(ddof=1):.0f}",
        f"{cell.published} ± {cell.deviation}" if cell.deviation else str(cell.published),
        ", ".join(f"{value:.0f}" for value in at_peak),
        f"{final.mean():.0f}: " + ", ".join(f"{value:.0f}" for value in final),
        f"{minutes:.1f}",
    ]
    return f"| {' | '.join(columns)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="*", help="patterns, such as 'ppo-*' or '*-Hopper-v5'")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--folder", type=Path, default=Path("outputs/locomotion"))
    options = parser.parse_args()
    cells = [cell for glob in options.cells or ["*"] for cell in CELLS if fnmatch(cell.name, glob)]
    if not cells:
        parser.error(f"the cells are {', '.join(cell.name for cell in CELLS)}")
    print("| Env | Policy | Peak | Published | Each seed at the peak | Final | Minutes a run |")
    print("|---" * 7 + "|")
    for cell in dict.fromkeys(cells):
        if not (CURVES / cell.name / str(cell.seeds - 1)).exists():
            sweep = options.folder.absolute() / cell.name
            run(cell, sweep, options.jobs)
            shutil.rmtree(CURVES / cell.name, ignore_errors=True)
            for seed in map(str, range(cell.seeds)):
                keep_curve(RunFolder(sweep / seed), RunFolder(CURVES / cell.name / seed))
        print(line(cell), flush=True)


if __name__ == "__main__":
    main()
