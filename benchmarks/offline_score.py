"""The test that every offline learner takes, ours and d3rlpy's: the same 50 new episodes."""

from collections.abc import Callable

import gymnasium as gym
import numpy as np

EPISODES = 50
FIRST_SEED = 1_000_000


def mean_return(env_id: str, act: Callable[[np.ndarray], np.ndarray]) -> float:
    """`act` maps a batch of observations to a batch of the env's actions."""
    envs = [gym.make(env_id, disable_env_checker=True) for _ in range(EPISODES)]
    running = {env: env.reset(seed=FIRST_SEED + n)[0] for n, env in enumerate(envs)}
    total = 0.0
    while running:
        actions = act(np.stack(list(running.values())))
        for env, action in zip(list(running), actions, strict=True):
            running[env], reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            if terminated or truncated:
                del running[env]
    return total / EPISODES
