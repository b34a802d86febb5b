"""A saved agent, together with envs that it fits."""

from typing import Any

import torch
from gymnasium import spaces

from runner.config.environments import envs_for_tests
from runner.config.saved import SavedRun
from runner.engine.graphs import Engine
from runner.envs.pool import Pool
from runner.errors import UsageError
from runner.noise import GlobalStreams
from runner.policies.base import Policy
from runner.spaces import Space, leaves


def check_spaces(policy: Policy, envs: Pool) -> None:
    """An observation's bounds may move with the env's settings. Nothing else may."""
    if (
        _layout(envs.observation_space) != _layout(policy.observation_space)
        or envs.action_space != policy.action_space
    ):
        envs.close()
        raise UsageError(
            f"The env's spaces are no longer those that the agent trained on. It observes "
            f"{policy.observation_space} and acts in {policy.action_space}, and the env has "
            f"{envs.observation_space} and {envs.action_space}."
        )


def open_run(
    run: SavedRun, config: dict[str, Any], most_envs: int, seed: int
) -> tuple[Policy, Pool, Engine]:
    policy = run.policy()
    torch.set_num_threads(1)
    GlobalStreams.seed(seed)
    envs = envs_for_tests(config, most_envs, seed)
    torch.set_default_dtype(torch.float32)  # which the env may have changed
    check_spaces(policy, envs)
    return policy, envs, Engine(torch.device("cpu"))


def _layout(space: Space) -> dict[tuple[str, ...], Any]:
    return {
        path: (leaf.shape, leaf.dtype) if isinstance(leaf, spaces.Box) else leaf
        for path, leaf in leaves(space)
    }
