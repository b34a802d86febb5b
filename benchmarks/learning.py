"""Shows that each algorithm learns: the tables in docs/results.md.

Each cell is one multirun. Its best checkpoints are scored on new episodes, and the scores are kept,
so a second call carries on where the first one stopped.
"""

import argparse
import json
import statistics
import subprocess
import sys
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path

from runner.collect.steps import extra_metrics
from runner.core.files import write_json
from runner.deploy.evaluation import evaluate, with_env_settings
from runner.launch.saved import SavedRun

EPISODES = 100
SHARE_NEEDED = 0.8  # of the seeds
# A run stops at a test this good. CartPole's is the most possible, so stopping changes no score.
STOP = {
    "CartPole-v1": 500,
    "runner/CartPoleNoVelocity-v1": 500,
    "runner/Cue-v0": 1,
    "Acrobot-v1": -78,
    "FetchReach-v4": -2,
    "MountainCarContinuous-v0": 93,
    "MountainCar-v0": -103,
    "LunarLander-v3": 240,
    "LunarLanderContinuous-v3": 270,
    "BipedalWalker-v3": 300,
    "InvertedPendulum-v5": 1000,
    "InvertedDoublePendulum-v5": 9300,
}
CURIOUS = ("reward=[rnd]", "reward.rnd.weight=0.5", "reward.rnd.update_per_step=0.01")
SHORT_CUE = ("+env.kwargs.delay=4", "policy.memory=gru", "trainer.step_per_epoch=4000")
# Their presets were changed after the first five seeds had been seen.
TUNED_ON_FIRST_SEEDS = (
    "qrdqn/CartPole-v1",
    "pqn/CartPole-v1",
    "sac/CartPole-v1",
    "trpo/Pendulum-v1",
    "dqn/MountainCar-v0",
    "ppo/LunarLanderContinuous-v3",
    "sac/LunarLanderContinuous-v3",
    "ppo/BipedalWalker-v3",
    "crossq/BipedalWalker-v3",
    "sac/PointMaze_UMaze-v3",
)


@dataclass(frozen=True)
class Cell:
    env: str
    policy: str
    goal: float
    most_steps: int
    tuned: bool = True
    seeds: int = 5
    variant: str = ""  # a name for `settings`
    settings: tuple[str, ...] = ()
    measure: str = "return"  # or a metric of a test, without its prefix

    @property
    def first_seed(self) -> int:
        return 5 if f"{self.policy}/{self.env}" in TUNED_ON_FIRST_SEEDS else 0

    @property
    def name(self) -> str:
        variant = self.variant if self.tuned else "defaults"
        return f"{self.policy}/{self.env.rpartition(':')[2]}/{variant}".rstrip("/")

    def overrides(self) -> list[str]:
        words = [f"env={self.env}", f"policy={self.policy}", "tracker=[]", "device=cpu"]
        words += ["engine.mode=compiled", "engine.threads=1", *self.settings]
        words += [f"trainer.stop_return={STOP[self.env]}"] if self.env in STOP else []
        return words + ([] if self.tuned else ["~preset", f"trainer.total_steps={self.most_steps}"])


def hindsight(env: str, policy: str, goal: float, most_steps: int, measure: str) -> list[Cell]:
    """A cell with hindsight, and one seed without it."""
    cell = Cell(env, policy, goal, most_steps, measure=measure)
    relabelled = replace(cell, variant="hindsight", settings=("buffer=hindsight",))
    return [relabelled, replace(cell, variant="no-hindsight", seeds=1)]


def on_tensors(cell: Cell) -> Cell:
    """The same cell, trained on the env's form in torch. Its score is still on Gymnasium's own."""
    return replace(cell, variant="tensor", settings=("collector=tensor",))


def row(env: str, policies: str, goal: float, most_steps: int) -> list[Cell]:
    return [Cell(env, policy, goal, most_steps) for policy in policies.split()]


def with_and_without_memory(
    env: str, policy: str, goal: float, most_steps: int, *settings: str
) -> list[Cell]:
    variants = {"memory": settings, "no-memory": (*settings, "policy.memory=null")}
    return [
        Cell(env, policy, goal, most_steps, variant=name, settings=words)
        for name, words in variants.items()
    ]


CLASSIC = [
    *row("CartPole-v1", "dqn c51 qrdqn iqn fqf rainbow pqn sac ppo npg trpo", 475, 100_000),
    *row("CartPole-v1", "reinforce a2c", 475, 300_000),
    *row("Pendulum-v1", "ddpg td3 sac tqc redq crossq", -170, 20_000),
    *row("Pendulum-v1", "ppo npg trpo", -200, 250_000),
    *row("Acrobot-v1", "dqn ppo", -90, 200_000),
]
CELLS = [
    *CLASSIC,
    *map(on_tensors, CLASSIC),
    *row("MountainCar-v0", "dqn", -110, 120_000),
    *row("MountainCar-v0", "ppo", -115, 1_000_000),
    Cell("MountainCar-v0", "dqn", -110, 120_000, variant="rnd", settings=CURIOUS),
    Cell("MountainCar-v0", "sac", -110, 200_000, seeds=2),
    Cell("Acrobot-v1", "sac", -100, 200_000, seeds=2),
    *row("LunarLander-v3", "dqn", 200, 300_000),
    *row("LunarLander-v3", "ppo", 200, 1_000_000),
    *row("LunarLanderContinuous-v3", "ppo", 250, 1_000_000),
    *row("LunarLanderContinuous-v3", "sac", 250, 500_000),
    *row("BipedalWalker-v3", "ppo", 280, 5_000_000),
    Cell("BipedalWalker-v3", "crossq", 290, 500_000, seeds=2),
    *row("MountainCarContinuous-v0", "sac", 90, 50_000),
    *row("MountainCarContinuous-v0", "ppo", 85, 50_000),
    *hindsight("runner/BitFlip-v0", "dqn", 0.9, 50_000, "success_rate"),
    *hindsight("PointMaze_UMaze-v3", "sac", 0.95, 100_000, "info/success"),
    *row("runner/Chain-v0", "psrl", 3400, 5000),
    *with_and_without_memory("runner/CartPoleNoVelocity-v1", "ppo", 475, 200_000),
    *with_and_without_memory("runner/CartPoleNoVelocity-v1", "dqn", 475, 200_000),
    *with_and_without_memory("runner/PendulumNoVelocity-v1", "ppo", -230, 300_000),
    *with_and_without_memory("runner/PendulumNoVelocity-v1", "sac", -200, 50_000),
    *with_and_without_memory("runner/Cue-v0", "ppo", 0.95, 500_000),
    *with_and_without_memory("runner/Cue-v0", "dqn", 0.95, 500_000),
    # It needs: pip install popgym==1.0.7
    *with_and_without_memory(
        "popgym:popgym-RepeatPreviousEasy-v0", "ppo", 0.9, 3_000_000, "preset=ppo/popgym"
    ),
    *(
        Cell("runner/Cue-v0", policy, 0.95, 20_000, tuned=False, seeds=3, settings=SHORT_CUE)
        for policy in ("ppo", "dqn", "sac")
    ),
    # These policies have no preset for these envs. The goals are Gymnasium's reward thresholds.
    Cell("InvertedPendulum-v5", "ppo", 950, 100_000, tuned=False, seeds=3),
    Cell("InvertedDoublePendulum-v5", "ppo", 9100, 200_000, tuned=False, seeds=3),
    Cell("FrozenLake-v1", "dqn", 0.7, 30_000, tuned=False, seeds=3),
    Cell("LunarLander-v3", "dqn", 200, 100_000, tuned=False, seeds=1),
    Cell("InvertedPendulum-v5", "sac", 950, 20_000, tuned=False, seeds=1),
    Cell("InvertedDoublePendulum-v5", "sac", 9100, 30_000, tuned=False, seeds=1),
    Cell("Acrobot-v1", "sac", -100, 20_000, tuned=False, seeds=1),
    # It needs: pip install mujoco==3.3.7
    *hindsight("FetchReach-v4", "sac", 0.95, 20_000, "success_rate"),
]


def score(folder: Path, cell: Cell) -> dict:
    run = SavedRun.find(folder)
    result, seed = run.folder.result(), run.config()["seed"]
    if result.status != "finished" or run.config()["trainer"]["total_steps"] > cell.most_steps:
        sys.exit(f"{folder} has not finished, or has a budget above {cell.most_steps:,} steps.")
    config = with_env_settings(run, [f"collector.num_envs={EPISODES}"])  # all episodes at once
    summary = evaluate(run, config, EPISODES, seed)
    mean = ({"/return": summary.return_mean} | extra_metrics(summary, ""))[f"/{cell.measure}"]
    return {"seed": seed, "return": mean, "step": result.best_step}


def scores_of(cell: Cell, seeds: list[int], root: Path) -> list[dict]:
    folder = root / f"{cell.name.replace('/', '-')}-seeds-{'-'.join(map(str, seeds))}"
    kept = folder / "scores.json"
    if not kept.exists():
        sweep = ["-m", *cell.overrides(), f"seed={','.join(map(str, seeds))}"]
        words = [f"resume={folder}"] if folder.exists() else [*sweep, f"hydra.sweep.dir={folder}"]
        subprocess.run([sys.executable, "-m", "runner", *words], stdout=sys.stderr, check=True)
        write_json(kept, {"runs": [score(folder / str(n), cell) for n in range(len(seeds))]})
    return json.loads(kept.read_bytes())["runs"]


def line(cell: Cell, scores: list[dict]) -> str:
    returns, digits = [run["return"] for run in scores], 0 if abs(cell.goal) >= 10 else 2
    met = sum(value >= cell.goal for value in returns)
    spread = f" ± {statistics.stdev(returns):.{digits}f}" if len(returns) > 1 else ""
    is_control = cell.variant.startswith("no-")
    is_named = cell.variant not in ("", "memory", "tensor")
    missed = met < SHARE_NEEDED * len(returns) and not is_control
    columns = [
        cell.env,
        f"`{cell.policy}`" + f", {cell.variant.replace('-', ' ')}" * is_named,
        f"{cell.goal:g} within {cell.most_steps:,}",
        ", ".join(f"{value:.{digits}f}" for value in returns),
        f"{statistics.fmean(returns):.{digits}f}{spread}",
        f"{statistics.median(run['step'] for run in scores):,.0f}",
        f"{met} of {len(returns)}" + ", **missed**" * missed,
    ]
    return f"| {' | '.join(columns)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="*", help="patterns, such as 'ppo/*' or '*/defaults'")
    parser.add_argument("--seeds", type=int, nargs="+", help="in place of each cell's own")
    parser.add_argument("--folder", type=Path, default=Path("outputs/learning"))
    options = parser.parse_args()
    cells = [cell for glob in options.cells or ["*"] for cell in CELLS if fnmatch(cell.name, glob)]
    if not cells:
        parser.error(f"the cells are {', '.join(cell.name for cell in CELLS)}")
    print(
        "| Env | Policy | Goal | Each seed | Mean ± deviation | Best at step | Seeds at the goal |"
    )
    print("|---" * 7 + "|")
    for cell in dict.fromkeys(cells):
        seeds = options.seeds or [cell.first_seed + n for n in range(cell.seeds)]
        print(line(cell, scores_of(cell, seeds, options.folder.absolute())), flush=True)


if __name__ == "__main__":
    main()
