"""Rewards that are vectors, reduced to one number a step."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import gymnasium as gym
import numpy as np

from runner.core.errors import TrainingError
from runner.core.settings import CountOrZero, Number
from runner.core.spaces import Array
from runner.envs.wrappers.layers import Outcome

RewardMetric: TypeAlias = (
    Literal["sum", "mean", "min", "max"] | CountOrZero | Sequence[Number] | Callable[[Array], float]
)
NO_METRIC = (
    "If its rewards are vectors, set trainer.reward_metric to sum, mean, min, max, "
    "an index or a list of weights."
)


def _reduce(metric: RewardMetric, rewards: Array) -> float:
    if isinstance(metric, str):
        return float(getattr(rewards, metric)())
    if isinstance(metric, int):
        return float(rewards[metric])
    return float(metric(rewards) if callable(metric) else rewards @ np.asarray(metric))


class ReduceReward(gym.Wrapper[Any, Any, Any, Any]):
    """Reduces a vector reward to a number, and puts each part's return so far in `info`."""

    def __init__(self, env: gym.Env[Any, Any], metric: RewardMetric) -> None:
        super().__init__(env)
        self._metric = metric
        self._returns: Any = 0.0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._returns = 0.0
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Outcome:
        obs, raw, terminated, truncated, info = self.env.step(action)
        try:
            rewards = np.asarray(raw, np.float64).ravel()
            reward = _reduce(self._metric, rewards)
        except (IndexError, TypeError, ValueError) as error:
            raise TrainingError(
                f"trainer.reward_metric={self._metric} does not fit the reward {raw}: {error}"
            ) from error
        self._returns = self._returns + rewards
        parts = {"return": dict(enumerate(self._returns.tolist()))}
        return obs, reward, terminated, truncated, parts | info
