"""A TensorEnv as one ordinary Gymnasium env."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch

from runner.core import generators
from runner.core.noise import Noise
from runner.core.spaces import Space, leaves
from runner.core.spaces.records import as_value, entry_at
from runner.envs.tensor.base import TensorEnv
from runner.envs.tensor.calls import CheckedEnv, Leaves, flat, nested
from runner.envs.wrappers.layers import Outcome


class SingleEnv(gym.Env[Any, Any]):
    """Steps a batch of one. The TensorEnv's attributes can be read and set through it."""

    def __init__(self, env: TensorEnv, render_mode: str | None = None) -> None:
        self._calls = CheckedEnv(env)
        self._state: Leaves = {}
        modes = ["rgb_array"] * (type(env).render is not TensorEnv.render)
        vars(self).update(
            tensor_env=env,
            observation_space=env.observation_space,
            action_space=env.action_space,
            metadata={"render_modes": modes, "render_fps": env.render_fps},
            render_mode=render_mode,
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._calls.env, name)

    def __setattr__(self, name: str, value: Any) -> None:
        is_own = name.startswith("_") or name in vars(self) or hasattr(type(self), name)
        if is_own or not hasattr(self._calls.env, name):
            super().__setattr__(name, value)
        else:
            setattr(self._calls.env, name, value)

    @torch.no_grad()
    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self._calls.reset(1, self._noise())
        return self._observation(), {}

    @torch.no_grad()
    def step(self, action: Any) -> Outcome:
        space = self.action_space
        batch = {
            path: torch.from_numpy(np.array([entry_at(space, action, path)], leaf.dtype))
            for path, leaf in leaves(space)
        }
        outcome = self._calls.step(self._state, batch, self._noise())
        self._state, reward, terminated, truncated, info = outcome
        numbers = nested({path: value.item() for path, value in info.items()})
        return self._observation(), float(reward), bool(terminated), bool(truncated), numbers

    @torch.no_grad()
    def render(self) -> Any:
        one = nested({path: part[0].clone() for path, part in self._state.items()})
        return np.asarray(self._calls.env.render(one))

    def _noise(self) -> Noise:
        """Return a new stream for each call, so that `np_random` is the env's only generator."""
        return Noise(int(self.np_random.integers(1 << 63)))

    def _observation(self) -> Any:
        return as_value(self.observation_space, nested(self._calls.observe(self._state)), _value)

    def state_dict(self) -> dict[str, Any]:
        state = {path: part.numpy().copy() for path, part in self._state.items()}
        return {"state": nested(state), "generator": generators.state_of(self.np_random)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state = {path: torch.tensor(part) for path, part in flat(state["state"]).items()}
        generators.set_state(self.np_random, state["generator"])


def _value(space: Space, batch: Any) -> Any:
    """A cast to whole numbers that might lose something is left out, for the pool to check."""
    array, dtype = batch.detach().numpy(), np.dtype(space.dtype)
    is_safe = dtype.kind == "f" or np.can_cast(array.dtype, dtype)
    return array.astype(dtype if is_safe else array.dtype)[0]
