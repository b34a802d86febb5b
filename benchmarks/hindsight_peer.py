"""Writes what Stable-Baselines3's HerReplayBuffer makes of some episodes, for a test to hold.

Run it with the Python of a venv that has benchmarks/peers.txt. A goal is a place and the number of
the step that reached it, so each relabelled row shows where its goal came from.
"""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import stable_baselines3
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.vec_env import DummyVecEnv

FILE = Path(__file__).parents[1] / "tests/replay/hindsight_peer.json"
ENVS, SIZE, STEPS, GOALS, DRAWS = 2, 40, 31, 4, 20_000
KEYS = "observation", "achieved_goal", "desired_goal"


class Places(gym.Env):
    observation_space = spaces.Dict({key: spaces.Box(-1, 1000, (2,)) for key in KEYS})
    action_space = spaces.Discrete(1000)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -abs(achieved_goal[..., 0] - desired_goal[..., 0])


def play(env_id: int, rng: np.random.Generator) -> list[dict]:
    """Returns one env's steps. A step's action is its number."""
    steps, ended = [], True
    for number in range(env_id * STEPS, (env_id + 1) * STEPS):
        if ended:
            at, goal = ([int(rng.integers(5)), -1] for _ in range(2))
        to, end = [int(rng.integers(5)), number], rng.choice(3, p=[0.76, 0.12, 0.12])
        steps.append(
            {
                "obs": dict(zip(KEYS, (at, at, goal), strict=True)),
                "action": number,
                "reward": -abs(to[0] - goal[0]),
                "terminated": bool(end == 1),
                "truncated": bool(end == 2),
                "next_obs": dict(zip(KEYS, (to, to, goal), strict=True)),
            }
        )
        at, ended = to, end > 0
    return steps


def sampled(strategy: str, played: list[list[dict]]) -> dict:
    """Returns each distinct row of one large batch, and the share of relabelled rows."""
    env = DummyVecEnv([Places] * ENVS)
    options = {"n_envs": ENVS, "n_sampled_goal": GOALS, "goal_selection_strategy": strategy}
    buffer = HerReplayBuffer(SIZE, env.observation_space, env.action_space, env, "cpu", **options)
    for steps in zip(*played, strict=True):
        obs, next_obs = (
            {key: np.array([step[side][key] for step in steps]) for key in KEYS}
            for side in ("obs", "next_obs")
        )
        action, reward = (np.array([step[name] for step in steps]) for name in ("action", "reward"))
        done = np.array([step["terminated"] or step["truncated"] for step in steps])
        infos = [{"TimeLimit.truncated": step["truncated"]} for step in steps]
        buffer.add(obs, next_obs, action, reward, done, infos)
    batch = buffer.sample(DRAWS)
    sides = [side[key] for side in (batch.observations, batch.next_observations) for key in KEYS]
    table = np.hstack([batch.actions, batch.rewards, batch.dones, *sides]).astype(int)
    relabelled = table[table[:, -1] >= 0]
    return {"share": len(relabelled) / DRAWS, "rows": np.unique(relabelled, axis=0).tolist()}


def main() -> None:
    np.random.seed(0)
    played = [play(env_id, np.random.default_rng(env_id)) for env_id in range(ENVS)]
    found = {"version": stable_baselines3.__version__, "size": SIZE, "goals": GOALS}
    found |= {"columns": "action, reward, terminated, obs, next_obs", "played": played}
    found |= {strategy: sampled(strategy, played) for strategy in ("future", "final", "episode")}
    FILE.write_text(json.dumps(found, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
