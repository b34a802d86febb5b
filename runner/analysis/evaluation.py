"""Scoring a saved agent."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import torch
from gymnasium import spaces

from runner.collect.steps import Summary
from runner.config import changes
from runner.config.environments import envs_for_tests
from runner.config.saved import SavedRun
from runner.config.schema import check_outline
from runner.engine.graphs import Engine
from runner.envs.pool import Pool
from runner.errors import UsageError
from runner.noise import GlobalStreams
from runner.policies.base import Policy
from runner.settings import Count, check_value
from runner.spaces import Space, leaves
from runner.streams import Stream, spawn_seed
from runner.training.tester import Tester

_CUT = "trainer.test_max_steps"


def with_env_settings(run: SavedRun, overrides: Sequence[str]) -> dict[str, Any]:
    """The run's config, with overrides that leave the agent as it is."""
    config = run.config()
    words = [f"env.id={word[4:]}" if word.startswith("env=") else word for word in overrides]
    for word in words:
        key = word.partition("=")[0].lstrip("+~")
        if not key.startswith(("env.", "wrapper.")) and key not in ("collector.num_envs", _CUT):
            raise UsageError(
                f"{word}: an evaluation takes only env=ID, env.KEY, wrapper.NAME.KEY, "
                f"collector.num_envs and {_CUT}."
            )
    changes.apply(config, words)
    check_outline(config)
    _check_has_env(config)
    trainer = config["trainer"]
    trainer["test_max_steps"] = check_value(Count | None, trainer["test_max_steps"], _CUT)
    return config


def open_run(run: SavedRun, most_envs: int, seed: int) -> tuple[Policy, Pool, Engine]:
    config = run.config()
    _check_has_env(config)
    return _open(run, config, most_envs, seed)


def evaluate(run: SavedRun, config: dict[str, Any], episodes: int, seed: int) -> Summary:
    seed = evaluation_seed(seed)
    policy, envs, engine = _open(run, config, episodes, seed)
    with closing(envs):
        limit = config["trainer"]["test_max_steps"]
        return Tester(policy, envs, engine, limit).test(episodes, seed)


def evaluation_seed(seed: int) -> int:
    """A stream of its own, so that no seed repeats the episodes that chose the best checkpoint."""
    return spawn_seed(seed, Stream.EVALUATION)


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


def _check_has_env(config: dict[str, Any]) -> None:
    if not config["env"]["id"]:
        raise UsageError("This run was trained without an env. To evaluate it in one, add env=ID.")


def _open(
    run: SavedRun, config: dict[str, Any], most_envs: int, seed: int
) -> tuple[Policy, Pool, Engine]:
    policy = run.policy()
    torch.set_num_threads(1)
    GlobalStreams.seed(seed)
    envs = envs_for_tests(config, most_envs, seed)
    check_spaces(policy, envs)
    return policy, envs, Engine(torch.device("cpu"))


def _layout(space: Space) -> dict[tuple[str, ...], Any]:
    return {
        path: (leaf.shape, leaf.dtype) if isinstance(leaf, spaces.Box) else leaf
        for path, leaf in leaves(space)
    }
