"""MiniGrid's observations in a form that a network can take."""

import sys
from typing import Any

import numpy as np
from gymnasium import spaces

from runner.core.errors import TrainingError
from runner.core.spaces.missions import encode_mission, mission_space
from runner.envs.wrappers.layers import Env, Outcome, Passive


def with_encoded_mission(env: Env, most_words: int) -> Env:
    """Return the env, wrapped if its observation has a mission that is still text."""
    module, space = sys.modules.get("minigrid.core.mission"), env.observation_space
    mission = space.spaces.get("mission") if isinstance(space, spaces.Dict) else None
    is_text = module is not None and isinstance(mission, module.MissionSpace)
    return _EncodedMission(env, most_words) if is_text else env


class _EncodedMission(Passive):
    """Numbers the mission's words, and gives the grid's codes their true bound.

    MiniGrid declares 255, by which the default encoder would divide codes of at most 10.
    """

    def __init__(self, env: Env, most_words: int) -> None:
        super().__init__(env)
        parts: Any = dict(env.observation_space.spaces)  # type: ignore[attr-defined]
        self._mission = parts["mission"] = mission_space(most_words)
        # An image of another size is from a wrapper, and may hold pixels.
        size = getattr(env.unwrapped, "agent_view_size", None)
        if getattr(parts.get("image"), "shape", None) == (size, size, 3):
            codes = sys.modules["minigrid.core.constants"]
            most = max(*codes.OBJECT_TO_IDX.values(), *codes.COLOR_TO_IDX.values())
            parts["image"] = spaces.Box(0, most, parts["image"].shape, np.uint8)
        self.observation_space = spaces.Dict(parts)

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**kwargs)
        return self._encoded(obs), info

    def step(self, action: Any) -> Outcome:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return self._encoded(obs), reward, terminated, truncated, info

    def _encoded(self, obs: dict[str, Any]) -> dict[str, Any]:
        try:
            return obs | {"mission": encode_mission(self._mission, obs["mission"])}
        except ValueError as error:
            raise TrainingError(f"The env's observation does not fit: {error}.") from error
