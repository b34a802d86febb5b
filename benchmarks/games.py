"""Trains on PettingZoo's games: the tables under "Games" in docs/results.md.

Runs are kept, so a second call carries on where the first one stopped.
"""

import argparse
import contextlib
import functools
import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pettingzoo

import runner
from runner.deploy.evaluation import evaluate, with_env_settings
from runner.launch.saved import SavedRun
from runner.runs.folder import RunFolder

TIC_TAC_TOE, SPREAD = "pettingzoo:classic/tictactoe-v3", "mpe2:mpe/simple_spread-v4"
CONNECT_FOUR = Path(__file__).parents[1] / "examples/connect_four"
GAMES, EPISODES = 1000, 300
_CELLS = np.arange(9).reshape(3, 3)
THREE_IN_A_ROW = np.array([*_CELLS, *_CELLS.T, (0, 4, 8), (2, 4, 6)]).tolist()


def trained(root: Path, name: str, seed: int, *overrides: str) -> RunFolder:
    """Return a finished run, after starting or resuming it."""
    run = RunFolder(root / f"{name}-seed-{seed}")
    words = [*overrides, f"seed={seed}", "tracker=[]", "device=cpu", "engine.threads=1"]
    words = [f"resume={run.path}"] if run.exists() else [*words, f"hydra.run.dir={run.path}"]
    if not run.exists() or run.result().status != "finished":
        subprocess.run([sys.executable, "-m", "runner", *words], stdout=sys.stderr, check=True)
    return run


def endings(agent, moves_first: bool) -> np.ndarray:
    """Return the agent's wins, draws and losses in all the games that any opponent can play."""

    @functools.cache
    def walk(own: frozenset[int], other: frozenset[int], is_own_turn: bool) -> np.ndarray:
        for place, cells in ((0, own), (2, other)):
            if any(cells.issuperset(line) for line in THREE_IN_A_ROW):
                return np.eye(3, dtype=int)[place]
        if not (free := set(range(9)) - own - other):
            return np.eye(3, dtype=int)[1]
        if not is_own_turn:
            return sum(walk(own, other | {cell}, True) for cell in free)
        planes = np.array([[cell in own, cell in other] for cell in range(9)], np.int8)
        seen = {"observation": planes.reshape(3, 3, 2), "action_mask": 1 - planes.sum(1)}
        cell = agent.act(seen)
        assert cell in free
        return walk(own | {cell}, other, False)

    return walk(frozenset(), frozenset(), moves_first)


def tic_tac_toe(root: Path, seeds: list[int]) -> None:
    print("| Seed | Checkpoint | Step | Moving first | Moving second |\n" + "|---" * 5 + "|")
    for seed in seeds or range(5):
        run = trained(root, "tictactoe", seed, f"env={TIC_TAC_TOE}", "policy=dqn")
        for which, step in (("best", run.result().best_step), ("last", run.result().env_steps)):
            agent = runner.load(run.path, which)
            cells = (", ".join(map(str, endings(agent, first))) for first in (True, False))
            print(f"| {seed} | {which} | {step:,} | {' | '.join(cells)} |", flush=True)


def connect_four(root: Path, seeds: list[int]) -> None:
    print("| Encoder | Seed | Minutes | Opponent | Won | Drew | Lost |\n" + "|---" * 7 + "|")
    seeds = seeds or [2, 3, 4]  # the seeds 0 and 1 were seen before the encoder was chosen
    for encoder, seed in [*(("lines", seed) for seed in seeds), ("none", seeds[0])]:
        words = ["experiment=connect_four", *["policy.encoder=null"] * (encoder == "none")]
        with contextlib.chdir(CONNECT_FOUR):
            run = trained(root, f"connect-four-{encoder}", seed, *words)
        minutes = np.ptp([row["time"] for row in run.result().curves()]) / 60
        for depth, counts_lines in ((2, False), (2, True), (4, False)):
            search = f"_target_:connect_four.search,depth:{depth},counts_lines:{counts_lines}"
            words = [f"opponent={{{search}}}", f"agents.test_opening={2 * counts_lines}"]
            saved = SavedRun(run)
            games = GAMES if depth == 2 else GAMES // 10
            means = evaluate(saved, with_env_settings(saved, words), games, seed).info_means
            shares = " | ".join(f"{means[key]:.1%}" for key in ("win", "draw", "loss"))
            name = f"Depth {depth}" + ", counting open lines" * counts_lines
            print(f"| {encoder} | {seed} | {minutes:.1f} | {name} | {shares} |", flush=True)


def scripted(observation, info, lead=0.2):
    """Fly to a landmark, by the assignment with the least total distance.

    It aims from where its speed will have taken it in `lead` seconds. Of 0 to 0.6 in steps of
    0.1, that default scored best.
    """
    velocity, landmarks = observation[:2], observation[4:10].reshape(3, 2)
    me = int(info["agent"][-1])
    agents = np.insert(observation[10:14].reshape(2, 2), me, 0, axis=0)
    distances = np.linalg.norm(agents[:, None] - landmarks, axis=-1)
    order = min(itertools.permutations(range(3)), key=lambda each: distances[range(3), each].sum())
    way = landmarks[order[me]] - lead * velocity
    axis = int(np.abs(way).argmax())
    return 0 if abs(way[axis]) < 0.03 else 1 + 2 * axis + int(way[axis] > 0)


def mean_return(act) -> float:
    """Return the mean over the agents of simple_spread, in the same new episodes for any player."""
    env, total = pettingzoo.make("parallel", SPREAD.partition(":")[2]), 0.0
    for episode in range(EPISODES):
        observations, _ = env.reset(seed=episode)
        while env.agents:
            actions = {agent: act(observations[agent], {"agent": agent}) for agent in env.agents}
            observations, rewards, *_ = env.step(actions)
            total += np.mean(list(rewards.values()))
    return total / EPISODES


def simple_spread(root: Path, seeds: list[int]) -> None:
    import mpe2  # noqa: F401  (it registers the env)

    rng = np.random.default_rng(0)
    low, high = mean_return(lambda *_: int(rng.integers(5))), mean_return(scripted)
    print(f"Random play scores {low:.2f}, and the scripted controller {high:.2f}.\n")
    print("| Critic | Seed | Return | Of the way | Minutes |\n" + "|---" * 5 + "|")
    for seed in seeds or [0, 1]:
        for name, hidden in (("central", "[state]"), ("own", "null")):
            words = f"env={SPREAD}", "policy=ppo", f"policy.critic_only={hidden}"
            run = trained(root, f"spread-{name}", seed, *words)
            score = mean_return(runner.load(run.path).act)
            way, minutes = (score - low) / (high - low), run.result().train_seconds / 60
            print(f"| {name} | {seed} | {score:.2f} | {way:.0%} | {minutes:.1f} |", flush=True)


def main() -> None:
    games = {each.__name__: each for each in (tic_tac_toe, connect_four, simple_spread)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", help=f"some of: {', '.join(games)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[])
    parser.add_argument("--folder", type=Path, default=Path("outputs/games"))
    options = parser.parse_args()
    for name in options.games or games:
        games[name](options.folder.absolute(), options.seeds)


if __name__ == "__main__":
    main()
