"""Finds the tensor form of an ordinary env, and of the few wrappers that have one."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from math import inf
from typing import Any

import gymnasium as gym
from torch import Tensor

from runner.core.errors import UsageError
from runner.envs.tensor.base import TensorEnv
from runner.envs.tensor.classic import BY_ENTRY_POINT
from runner.envs.tensor.single import SingleEnv
from runner.envs.wrappers.contract import name_of
from runner.envs.wrappers.layers import Env, Meter, Passive, layers, time_limits
from runner.envs.wrappers.masks import MaskFromInfo, MaskToInfo
from runner.envs.wrappers.rewards import ReduceReward
from runner.envs.wrappers.shipped import ScaleReward

# These change nothing that the pool does not do itself.
_HARMLESS = (
    gym.wrappers.TimeLimit,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
    MaskToInfo,
)
_REFUSALS: dict[type, str] = {
    MaskFromInfo: "takes no action mask from an info. Put it in a Dict observation as action_mask",
    ReduceReward: "cannot honour trainer.reward_metric. Return one reward for each env",
}


@dataclass
class TensorForm:
    """A TensorEnv, with its time limits and the functions that its rewards go through.

    Logged returns have been through `shapers`, and the learner's through `train_shapers` too.
    """

    env: TensorEnv
    time_limits: list[int] = field(default_factory=list)
    shapers: list[Callable[[Tensor], Tensor]] = field(default_factory=list)
    train_shapers: list[Callable[[Tensor], Tensor]] = field(default_factory=list)


def tensor_form(env: Env | TensorEnv) -> TensorForm:
    """Return what does on a batch as the env does, or refuse it. An ordinary env is closed."""
    if isinstance(env, TensorEnv):
        return TensorForm(env)
    with closing(env):
        form = TensorForm(_base_of(env), time_limits(env))
        shapers = form.shapers
        for layer in reversed(list(layers(env))[:-1]):
            if isinstance(layer, Meter):
                shapers = form.train_shapers
            elif type(layer) not in _HARMLESS and not isinstance(layer, Passive):
                shapers.append(_shaper(layer))
        return form


def _base_of(env: Env) -> TensorEnv:
    base = env.unwrapped
    if isinstance(base, SingleEnv):
        own: TensorEnv = base.tensor_env
        return own
    if base.spec and isinstance(entry := base.spec.entry_point, str) and entry in BY_ENTRY_POINT:
        kwargs = {name: value for name, value in base.spec.kwargs.items() if name != "render_mode"}
        return BY_ENTRY_POINT[entry](**kwargs)
    raise UsageError(
        f"{name_of(env)} has no tensor form: collector=tensor steps a runner.envs.TensorEnv, or "
        "CartPole, Pendulum, Acrobot, MountainCar or MountainCarContinuous. Use collector=sync or "
        "subprocess, or write the env as a TensorEnv."
    )


def _shaper(layer: Any) -> Callable[[Tensor], Tensor]:
    if type(layer) is ScaleReward:
        scale = layer.reward(1.0)
        return lambda reward: scale * reward
    if type(layer) is gym.wrappers.ClipReward:
        low, high = (float(layer.reward(end)) for end in (-inf, inf))
        return lambda reward: reward.clamp(low, high)
    refusal = _REFUSALS.get(type(layer)) or (
        f"has no single envs to put the wrapper {type(layer).__name__.lstrip('_')} around. It "
        "takes only reward_scale, reward_clip, a time_limit that is not observed, and test_only "
        "wrappers. Do the wrapper's work in a TensorEnv"
    )
    raise UsageError(f"collector=tensor {refusal}, or use collector=sync.")
