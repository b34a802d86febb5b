"""The wrappers in conf/wrapper/ that Gymnasium lacks."""

import contextlib
import os
import tempfile
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from runner.core.settings import Count, Positive
from runner.core.signals import ctrl_c_blocked
from runner.envs.wrappers.layers import Env, Outcome, time_limits


def time_limit(env: Env, *, max_episode_steps: Count, observe_remaining: bool) -> Env:
    """Truncate episodes after `max_episode_steps`.

    The observation may show the time that is left.
    """
    limited = gym.wrappers.TimeLimit(env, max_episode_steps)
    return _RemainingTime(limited) if observe_remaining else limited


class _RemainingTime(gym.Wrapper[Any, Any, Any, Any]):
    """Shows the share of the time that is left.

    The limit is then part of the task, so reaching it terminates (Pardo et al., 2018).
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._limit = self._left = min(time_limits(env))
        space = env.observation_space
        self._appends = np.dtype(space.dtype).kind == "f" and len(space.shape or ()) == 1
        if isinstance(space, spaces.Box) and self._appends:
            low, high = np.append(space.low, 0), np.append(space.high, 1)
            dtype: Any = space.dtype
            self.observation_space = spaces.Box(low.astype(dtype), high.astype(dtype), dtype=dtype)
        else:
            parts = {"observation": space, "remaining_time": spaces.Box(0, 1, (1,))}
            self.observation_space = spaces.Dict(parts)

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._left = self._limit
        obs, info = self.env.reset(**kwargs)
        return self._observe(obs), info

    def step(self, action: Any) -> Outcome:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._left -= 1
        return self._observe(obs), reward, terminated or self._left == 0, truncated, info

    def _observe(self, obs: Any) -> Any:
        share = np.array([self._left / self._limit], np.float32)
        if self._appends:
            return np.concatenate([obs, share], dtype=self.observation_space.dtype)
        return {"observation": obs, "remaining_time": share}


class RepeatAction(gym.Wrapper[Any, Any, Any, Any]):
    """Stands in for Gymnasium's wrapper of this name, which came with its version 1.3."""

    def __init__(self, env: Env, num_repeats: Count) -> None:
        super().__init__(env)
        self.num_repeats = num_repeats

    def step(self, action: Any) -> Outcome:
        rewards = list[float]()
        while True:
            obs, reward, terminated, truncated, info = self.env.step(action)
            rewards.append(float(reward))
            if terminated or truncated or len(rewards) == self.num_repeats:
                return obs, sum(rewards), terminated, truncated, info


class ScaleReward(gym.RewardWrapper[Any, Any]):
    """Multiplies each reward by `scale`."""

    def __init__(self, env: Env, *, scale: Positive) -> None:
        super().__init__(env)
        self._scale = scale

    def reward(self, reward: Any) -> Any:
        return self._scale * reward


class LifeLoss(gym.Wrapper[Any, Any, Any, Any]):
    """Ends the learner's episode when `info["lives"]` drops. The next one carries the game on."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._lives = 0
        self._carried: Any = None  # the observation, between the loss of a life and the reset

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        carried, self._carried = self._carried, None
        if carried is not None and seed is None:
            return carried, {"lives": self._lives}
        obs, info = self.env.reset(seed=seed, options=options)
        self._lives = int(info.get("lives", 0))
        return obs, info

    def step(self, action: Any) -> Outcome:
        obs, reward, terminated, truncated, info = self.env.step(action)
        before, self._lives = self._lives, int(info.get("lives", self._lives))
        # Some games show no lives left for a while before they end.
        lost = 0 < self._lives < before
        self._carried = obs if lost and not (terminated or truncated) else None
        return obs, reward, terminated or lost, truncated, info


class DoomScreen(gym.ObservationWrapper[Any, Any, Any]):
    """Keeps only ViZDoom's screen.

    The engine starts in a folder of its own, since it writes there.
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        if not hasattr(env.unwrapped, "game"):
            raise ValueError("it needs a ViZDoom env")
        self._game = env.unwrapped.game
        self._folder = tempfile.TemporaryDirectory(prefix="vizdoom-", ignore_cleanup_errors=True)
        shape = env.observation_space["screen"].shape  # type: ignore[index]
        self.observation_space = spaces.Box(0, 255, shape[:2] if shape[2] == 1 else shape, np.uint8)

    def observation(self, observation: Any) -> Any:
        return observation["screen"].reshape(self.observation_space.shape)

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        if self._game.is_running():
            return super().reset(**kwargs)
        for kind in ("scenario", "game"):
            if os.path.isfile(path := getattr(self._game, f"get_doom_{kind}_path")()):
                getattr(self._game, f"set_doom_{kind}_path")(os.path.abspath(path))
        with contextlib.chdir(self._folder.name), ctrl_c_blocked():
            return super().reset(**kwargs)

    def close(self) -> None:
        super().close()
        self._folder.cleanup()
