"""Action masks end up in the observation, where buffers keep them and policies look for them."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from runner.core.errors import TrainingError, UsageError
from runner.core.spaces import Space
from runner.core.spaces.masks import MASK, UNMASKED, choice_count, has_mask, with_mask
from runner.envs.wrappers.layers import Outcome, Passive

MASK_METHOD = "action_masks"


def check_mask_space(space: Space, action_space: Space) -> None:
    """Refuse an action mask whose length is not the number of options."""
    count = choice_count(action_space)
    if count and has_mask(space) and space[MASK].shape != (count,):  # type: ignore[index]
        raise UsageError(
            f"The observation's {MASK} is {space[MASK]}, and {action_space} "  # type: ignore[index]
            f"needs {count} flags in a row: one for each option of each dimension."
        )


class MaskToInfo(gym.Wrapper[Any, Any, Any, Any]):
    """Carries an observation's mask past the wrappers that would stack or flatten it."""

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**kwargs)
        return obs, {**info, MASK: obs[MASK]}

    def step(self, action: Any) -> Outcome:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, terminated, truncated, {**info, MASK: obs[MASK]}


class MaskFromMethod(Passive):
    """Puts what the env's `action_masks()` returns in its info, unless a mask is there already."""

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**kwargs)
        # The second key tells `auto` where the mask came from.
        return obs, info if MASK in info else self._with_mask(info) | {MASK_METHOD: True}

    def step(self, action: Any) -> Outcome:
        obs, reward, terminated, truncated, info = self.env.step(action)
        # As in sb3-contrib, an env need not know a mask once it has terminated.
        return obs, reward, terminated, truncated, info if terminated else self._with_mask(info)

    def _with_mask(self, info: dict[str, Any]) -> dict[str, Any]:
        return info if MASK in info else {**info, MASK: self.env.get_wrapper_attr(MASK_METHOD)()}


class MaskFromInfo(gym.Wrapper[Any, Any, Any, Any]):
    """Puts the action mask of the env's info into its observation."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        if not (count := choice_count(env.action_space)):
            raise UsageError(
                f"An action mask needs discrete actions, not {env.action_space}. "
                "Set env.action_mask=false."
            )
        parts = {UNMASKED: env.observation_space, MASK: spaces.MultiBinary(count)}
        self.observation_space = spaces.Dict(parts)

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**kwargs)
        return self._masked(obs, info, over=False), info

    def step(self, action: Any) -> Outcome:
        obs, reward, terminated, truncated, info = self.env.step(action)
        over = terminated or truncated
        return self._masked(obs, info, over=over), reward, terminated, truncated, info

    def _masked(self, obs: Any, info: dict[str, Any], *, over: bool) -> dict[str, Any]:
        try:
            masked = with_mask(self.action_space, obs, info)
        except ValueError as error:
            raise TrainingError(f"The env's {error}.") from error
        if over and not masked[MASK].any():
            masked[MASK] = np.ones_like(masked[MASK])  # a target may still bootstrap from here
        return masked
