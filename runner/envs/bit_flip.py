"""The bit-flipping task of Andrychowicz et al., 2017, "Hindsight Experience Replay"."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from runner.core.spaces import Array


class BitFlip(gym.Env[Any, Any]):
    """Asks for one random row of `bits` bits to be turned into another, one flip at a time.

    Each step pays -1, but for the one that reaches the goal, which pays 0 and ends the episode.
    An episode is cut after as many steps as there are bits.
    """

    def __init__(self, bits: int = 15) -> None:
        if type(bits) is not int or bits < 1:
            raise TypeError("bits must be a whole number above 0")
        names = "observation", "achieved_goal", "desired_goal"
        self.observation_space = spaces.Dict({name: spaces.MultiBinary(bits) for name in names})
        self.action_space = spaces.Discrete(bits)
        self._state, self._goal = np.zeros((2, bits), np.int8)
        self._time = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._time = 0
        while True:
            self._state, self._goal = self.np_random.integers(0, 2, (2, len(self._goal)), np.int8)
            if (self._state != self._goal).any():
                return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._state[action] ^= 1
        self._time += 1
        reached = bool(self.compute_terminated(self._state, self._goal, {}))
        is_cut = self._time >= len(self._goal) and not reached
        return self._observe(), reached - 1.0, reached, is_cut, {"is_success": reached}

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Any:
        """Return the reward of a step that ends at `achieved_goal`, or of a batch of them."""
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Any:
        """Return whether such a step ends its episode."""
        return (achieved_goal == desired_goal).all(-1)

    def _observe(self) -> dict[str, Array]:
        return {
            "observation": self._state.copy(),
            "achieved_goal": self._state.copy(),
            "desired_goal": self._goal.copy(),
        }


gym.register("runner/BitFlip-v0", f"{__name__}:BitFlip")
