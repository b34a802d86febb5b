"""Scoring a saved agent."""

from contextlib import closing

import torch

from runner.collect.steps import Summary
from runner.config.environments import envs_for_tests
from runner.config.saved import SavedRun
from runner.engine.graphs import Engine
from runner.envs.pool import Pool
from runner.errors import UsageError
from runner.noise import GlobalStreams
from runner.policies.base import Policy
from runner.streams import Stream, spawn_seed
from runner.training.tester import Tester


def open_run(run: SavedRun, most_envs: int, seed: int) -> tuple[Policy, Pool, Engine]:
    policy = run.policy()
    torch.set_num_threads(1)
    GlobalStreams.seed(seed)
    envs = envs_for_tests(run.config(), most_envs, seed)
    if (envs.observation_space, envs.action_space) != (
        policy.observation_space,
        policy.action_space,
    ):
        envs.close()
        raise UsageError(f"The env's spaces are no longer those that {run.folder.path} trained on.")
    return policy, envs, Engine(torch.device("cpu"))


def evaluate(run: SavedRun, episodes: int, seed: int) -> Summary:
    # A stream of its own, so that no seed repeats the episodes that chose the best checkpoint.
    seed = spawn_seed(seed, Stream.EVALUATION)
    policy, envs, engine = open_run(run, episodes, seed)
    with closing(envs):
        limit = run.config()["trainer"]["test_max_steps"]
        return Tester(policy, envs, engine, limit).test(episodes, seed)
