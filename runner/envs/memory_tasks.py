"""Small tasks that cannot be solved from the current observation alone."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from runner.core.spaces.masks import MASK

WAIT = 0


class Cue(gym.Env[Any, Any]):
    """Shows one of `cues` signs, and `delay` steps later pays 1 for naming it.

    Until then the mask allows only waiting, so an action cannot serve as a note. At the choice it
    rules out waiting and one wrong answer, so a guess is right once in `cues` - 1 times.
    """

    def __init__(self, delay: int = 30, cues: int = 4) -> None:
        if not (isinstance(delay, int) and isinstance(cues, int) and delay >= 1 and cues >= 3):
            raise TypeError("delay must be a whole number from 1, and cues one from 3")
        self.observation_space = spaces.Dict(
            {"cue": spaces.MultiBinary(cues), MASK: spaces.MultiBinary(1 + cues)}
        )
        self.action_space = spaces.Discrete(1 + cues)
        self._delay, self._cues, self._cue, self._time = delay, cues, 0, 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._cue, self._time = int(self.np_random.integers(self._cues)), 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        chooses, self._time = self._time == self._delay, self._time + 1
        return self._observe(), float(chooses and action == 1 + self._cue), chooses, False, {}

    def _observe(self) -> dict[str, Any]:
        cue, mask = np.zeros(self._cues, np.int8), np.zeros(1 + self._cues, np.int8)
        cue[self._cue] = self._time == 0
        if self._time == self._delay:
            wrong = (self._cue + self.np_random.integers(1, self._cues)) % self._cues
            mask[1:], mask[1 + wrong] = 1, 0
        else:
            mask[WAIT] = 1
        return {"cue": cue, MASK: mask}


class _Entries(gym.ObservationWrapper[Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any], kept: list[int]) -> None:
        super().__init__(env)
        whole: Any = env.observation_space
        self._kept, self.observation_space = kept, spaces.Box(whole.low[kept], whole.high[kept])

    def observation(self, observation: Any) -> Any:
        return observation[self._kept]


def cartpole_without_velocity(**settings: Any) -> gym.Env[Any, Any]:
    """Return CartPole, showing only the cart's place and the pole's angle."""
    return _Entries(gym.make("CartPole-v1", **settings).unwrapped, [0, 2])


def pendulum_without_velocity(**settings: Any) -> gym.Env[Any, Any]:
    """Return Pendulum, showing only the cosine and the sine of its angle."""
    return _Entries(gym.make("Pendulum-v1", **settings).unwrapped, [0, 1])


gym.register("runner/Cue-v0", f"{__name__}:Cue")
gym.register(
    "runner/CartPoleNoVelocity-v1", f"{__name__}:cartpole_without_velocity", max_episode_steps=500
)
gym.register(
    "runner/PendulumNoVelocity-v1", f"{__name__}:pendulum_without_velocity", max_episode_steps=200
)
