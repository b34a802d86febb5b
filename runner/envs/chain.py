"""The chain of Strens, 2000, "A Bayesian Framework for Reinforcement Learning"."""

from typing import Any

import gymnasium as gym
from gymnasium import spaces

FORWARD = 0


class Chain(gym.Env[Any, Any]):
    """A chain of states that tests exploration.

    Action 0 moves along, and pays `large` at the far end. Action 1 pays `small` and goes back.

    With the chance `slip`, the other action happens.
    """

    def __init__(
        self, states: int = 5, slip: float = 0.2, small: float = 2, large: float = 10
    ) -> None:
        if not (isinstance(states, int) and states >= 1 and 0 <= slip <= 1):
            raise TypeError("states must be a whole number above 0, and slip from 0 to 1")
        self.observation_space, self.action_space = spaces.Discrete(states), spaces.Discrete(2)
        self._last, self._slip = states - 1, slip
        self._small, self._large = float(small), float(large)
        self._state = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = 0
        return self._state, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if (action == FORWARD) == (self.np_random.random() < self._slip):
            self._state, reward = 0, self._small
        elif self._state < self._last:
            self._state, reward = self._state + 1, 0.0
        else:
            reward = self._large
        return self._state, reward, False, False, {}


gym.register("runner/Chain-v0", f"{__name__}:Chain", max_episode_steps=1000)
