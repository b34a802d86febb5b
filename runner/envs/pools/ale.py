"""Makes ALE's own vector env behave as its single envs do under Gymnasium's wrappers."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from runner.core.spaces import Array

VECTOR_ENTRY_POINT = "ale_py.vector_env:AtariVectorEnv"  # which the older ids do not name


class PaddedStacks(VectorWrapper):
    """Fills the start of an episode's stack with its first frame, where ALE leaves zeros."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env)
        self._mode = AutoresetMode(env.metadata["autoreset_mode"])
        self._ages = np.zeros(env.num_envs, int)  # steps since each env's reset
        self._ended = np.zeros(env.num_envs, bool)

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        obs, info = self.env.reset(seed=seed, options=options)
        which = (options or {}).get("reset_mask", slice(None))
        self._ages[which], self._ended[which] = 0, False
        return self._pad(obs), info

    def step(self, actions: Any) -> Any:
        obs, rewards, terminated, truncated, info = self.env.step(actions)
        self._ages += 1
        if self._mode is AutoresetMode.NEXT_STEP:
            self._ages[self._ended] = 0
        self._ended = terminated | truncated
        if self._mode is AutoresetMode.SAME_STEP and self._ended.any():
            self._pad(info["final_obs"])
            self._ages[self._ended] = 0
        return self._pad(obs), rewards, terminated, truncated, info

    def _pad(self, stacks: Array) -> Array:
        firsts = stacks.shape[1] - 1 - self._ages
        for env_id in np.flatnonzero(firsts > 0):
            stacks[env_id, : firsts[env_id]] = stacks[env_id, firsts[env_id]]
        return stacks
