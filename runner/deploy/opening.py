"""A saved agent, together with envs that it fits."""

import logging
from typing import Any

import torch

from runner.config.tested_env import wrappers_for_all
from runner.core.errors import UsageError
from runner.core.noise import GlobalStreams
from runner.core.spaces import layout
from runner.core.spaces.hiding import space_without
from runner.engine.graphs import Engine
from runner.envs.pools.base import Pool
from runner.launch import wrapper_state
from runner.launch.environments import envs_for_tests
from runner.launch.game_tests import game_tester
from runner.launch.groups import is_of_game
from runner.launch.policies import load_policy
from runner.launch.saved import SavedRun
from runner.policies.acting import acting_space, takes_reward
from runner.policies.base import Policy
from runner.training.tester import BaseTester, Tester

log = logging.getLogger(__name__)


def tester_for(config: dict[str, Any], policy: Policy, envs: Pool, engine: Engine) -> BaseTester:
    """Return the tester of a saved policy, and refuse envs that it does not fit."""
    limit = config["trainer"]["test_max_steps"]
    if is_of_game(config):
        return game_tester(config, policy, envs, engine, limit)
    _check_spaces(policy, envs)
    return Tester(policy, envs, engine, limit)


def _check_spaces(policy: Policy, envs: Pool) -> None:
    """Refuse envs with other spaces than the agent's.

    Only an observation's bounds may differ, and the entries that are for the critics only.
    """
    seen = space_without(envs.observation_space, policy._critic_only)
    if layout(seen) != layout(acting_space(policy)) or envs.action_space != policy.action_space:
        envs.close()
        raise UsageError(
            f"The env's spaces are no longer those that the agent trained on. It observes "
            f"{policy.observation_space} and acts in {policy.action_space}, and the env has "
            f"{envs.observation_space} and {envs.action_space}."
        )


def open_run(
    run: SavedRun, config: dict[str, Any], most_envs: int, seed: int
) -> tuple[Policy, Pool, Engine]:
    """Return the run's best policy, envs for it, and an eager engine on the CPU."""
    policy = load_policy(run)
    torch.set_num_threads(1)
    GlobalStreams.seed(seed)
    saved = wrapper_state.load(run)
    envs, _ = envs_for_tests(config, most_envs, seed, statistics=saved.statistics)
    torch.set_default_dtype(torch.float32)  # which the env may have changed
    if not is_of_game(config):  # there, the tester checks each group's
        _check_spaces(policy, envs)
    wrapper_state.warn_of_what_starts_afresh(saved, envs)
    if takes_reward(policy) and wrappers_for_all(config) != wrappers_for_all(
        run.with_passwords(run.config(), "wrapper")
    ):
        log.warning(
            "This agent has rewards as an input, and the wrappers are not those of its training. "
            "If they change the rewards, it acts on inputs that it has never seen."
        )
    return policy, envs, Engine(torch.device("cpu"))
