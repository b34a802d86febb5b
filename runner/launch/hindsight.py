"""Giving a hindsight buffer the env's own functions of a goal."""

import functools
import itertools
from contextlib import ExitStack
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from runner.config.schema import Config
from runner.core.errors import UsageError, describe_error
from runner.core.noise import GlobalStreams
from runner.core.spaces import children
from runner.envs.tensor.base import TensorEnv
from runner.envs.tensor.single import SingleEnv
from runner.envs.wrappers.contract import name_of
from runner.envs.wrappers.layers import Env, layers
from runner.launch.environments import env_factory
from runner.replay.buffer import Buffer
from runner.replay.goals import ACHIEVED, DESIRED, GoalFunction, GoalMethod
from runner.replay.hindsight import HindsightBuffer


def connect_goals(buffer: Buffer, config: Config, cleanup: ExitStack) -> None:
    """Make one more env for a hindsight buffer to ask. Any other buffer is left alone.

    The training envs may be in other processes, and a question must not change their state.
    """
    if not isinstance(buffer, HindsightBuffer):
        return
    with GlobalStreams.forked(0):
        try:
            env = env_factory(config).for_training()
            cleanup.callback(env.close)
            obs, _ = env.reset(seed=0)
        except Exception as error:  # the env's own, of any kind
            raise UsageError(
                "buffer=hindsight needs one more env in this process, for its compute_reward, and "
                f"that cannot be made: {describe_error(error)}"
            ) from error
        buffer._compute_reward = _function(env, "compute_reward", obs)
        buffer._compute_terminated = _function(env, "compute_terminated", obs)
    if buffer._compute_reward is None:
        raise UsageError(
            f"buffer=hindsight needs a method compute_reward({ACHIEVED}, {DESIRED}, info), and "
            f"neither {name_of(env)} nor a wrapper has one."
        )


def _function(env: Env, method: str, obs: Any) -> GoalFunction | None:
    """Return the outermost layer's method, once it has answered for the goals in `obs`."""
    stack = list(layers(env))
    depth = next((n for n, layer in enumerate(stack) if hasattr(layer, method)), None)
    if depth is None:
        return None
    holder = stack[depth]
    owner = holder.tensor_env if isinstance(holder, SingleEnv) else holder
    name, call = f"{type(owner).__name__}.{method}", getattr(owner, method)
    for wrapper, inner in itertools.pairwise(stack[: depth + 1]):
        changes_rewards = isinstance(wrapper, gym.RewardWrapper) and method == "compute_reward"
        if changes_rewards or _goal_spaces(wrapper) != _goal_spaces(inner):
            raise UsageError(
                f"The wrapper {type(wrapper).__name__} changes the "
                f"{'rewards' if changes_rewards else 'goals'}, and {name} knows nothing of that. "
                f"For buffer=hindsight, leave it out, or give it a {method} of its own."
            )
    space = _goal_spaces(env)[0]
    if isinstance(owner, TensorEnv):
        call = functools.partial(_on_tensors, call, space.shape)
    function = GoalFunction(call, name, space)
    function(np.asarray(obs[ACHIEVED])[None], np.asarray(obs[DESIRED])[None])
    return function


@torch.no_grad()
def _on_tensors(
    method: GoalMethod, shape: tuple[int, ...], achieved: Any, desired: Any, info: Any
) -> Any:
    """Call a TensorEnv's method, which takes batches of tensors, with floats in float32."""
    goals = (torch.as_tensor(each).reshape(-1, *shape) for each in (achieved, desired))
    first, second = (each.float() if each.is_floating_point() else each for each in goals)
    return np.asarray(method(first, second, info))


def _goal_spaces(env: Env) -> list[Any]:
    parts = children(env.observation_space) or {}
    return [parts.get(ACHIEVED), parts.get(DESIRED)]
