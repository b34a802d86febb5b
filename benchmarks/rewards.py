"""Shows that the learned rewards work: their table in docs/results.md.

`gail` imitates 20 episodes of a `sac` agent, which this trains first. `rnd` needs the extra
`minigrid`. Finished runs are kept, so a second call carries on where the first one stopped.
"""

import argparse
import statistics
import subprocess
import sys
from pathlib import Path

from runner.deploy.evaluation import evaluate, with_env_settings
from runner.launch.saved import SavedRun

EPISODES = 100
EXPERT_SEED, EXPERT_STEPS = 100, 20 * 200
COMMON = "tracker=[] device=cpu engine.mode=compiled engine.threads=1"
# For each, its overrides and its seeds. gail's settings were changed after seeds 0 to 4 were seen.
CELLS = {
    "gail": ("experiment=pendulum_gail", range(5, 10)),
    "gail-sac": ("env=Pendulum-v1 policy=sac reward=[gail] reward.gail.update_per_step=0.1", [0]),
    "rnd": ("experiment=multiroom_rnd", range(5)),
    "no-rnd": ("experiment=multiroom_rnd reward=[] trainer.total_steps=5e5", [0]),
}


def command(*words: str) -> None:
    subprocess.run([sys.executable, "-m", "runner", *words], stdout=sys.stderr, check=True)


def trained(folder: Path, *overrides: str) -> SavedRun:
    """Repeating a command resumes its run, or finds it finished."""
    command(*overrides, *COMMON.split(), f"hydra.run.dir={folder}")
    return SavedRun.find(folder)


def expert_data(root: Path) -> Path:
    if not (file := root / "expert.hdf5").exists():
        trained(root / "expert", "env=Pendulum-v1", "policy=sac", f"seed={EXPERT_SEED}")
        command("record", str(root / "expert"), f"--steps={EXPERT_STEPS}", f"--output={file}")
    return file


def score(run: SavedRun, which: str) -> float:
    """The mean return over new episodes, or on MiniGrid the share that reach the goal."""
    run, config = SavedRun.find(run.file(which)), run.config()
    settings = with_env_settings(run, [f"collector.num_envs={EPISODES}"])
    returns = evaluate(run, settings, EPISODES, config["seed"]).returns
    is_maze = config["env"]["id"].startswith("MiniGrid")
    return statistics.fmean(value > 0 if is_maze else value for value in returns)


def line(name: str, runs: list[SavedRun]) -> str:
    def listed(values: list[float]) -> str:
        return ", ".join(f"{v:,.0f}" if abs(v) > 1 else f"{v:.2f}" for v in values)

    scores = ([score(run, which) for run in runs] for which in ("best", "last"))
    steps = [run.folder.result().env_steps for run in runs]
    return f"| {name} | {' | '.join(map(listed, (*scores, steps)))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="*", help=f"some of {', '.join(CELLS)}")
    parser.add_argument("--folder", type=Path, default=Path("outputs/rewards"))
    options = parser.parse_args()
    if unknown := set(options.cells) - set(CELLS):
        parser.error(f"there is no cell {unknown.pop()}")
    root = options.folder.absolute()
    print("| Cell | Best checkpoint | Last checkpoint | Steps |\n|---|---|---|---|")
    for name in options.cells or CELLS:
        overrides, seeds = CELLS[name]
        words = overrides.split() + ([f"dataset={expert_data(root)}"] if "gail" in name else [])
        if name == "gail":
            print(line("its expert", [SavedRun.find(root / "expert")]))
        runs = [trained(root / f"{name}-{seed}", *words, f"seed={seed}") for seed in seeds]
        print(line(name, runs), flush=True)


if __name__ == "__main__":
    main()
