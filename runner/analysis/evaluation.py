"""Running a saved agent: to score it, or to record what it does."""

from contextlib import closing
from pathlib import Path

import torch

from runner.collect.actors import PolicyActor
from runner.collect.collector import Collector
from runner.collect.steps import Summary
from runner.config.environments import test_envs
from runner.config.saved import SavedRun
from runner.data import datasets
from runner.data.memory import check_fits
from runner.data.trajectories import Trajectories
from runner.engine.graphs import Engine
from runner.envs.pool import Pool
from runner.errors import UsageError
from runner.noise import GlobalStreams
from runner.policies.base import Policy
from runner.streams import Stream, spawn_seed
from runner.training.tester import Tester


def _open(run: SavedRun, most_envs: int, seed: int) -> tuple[Policy, Pool, Engine]:
    policy = run.policy()
    torch.set_num_threads(1)
    GlobalStreams.seed(seed)
    envs = test_envs(run.config(), most_envs, seed)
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
    policy, envs, engine = _open(run, episodes, seed)
    with closing(envs):
        limit = run.config()["trainer"]["test_max_steps"]
        return Tester(policy, envs, engine, limit).test(episodes, seed)


def record(run: SavedRun, steps: int, seed: int, output: Path) -> Summary:
    policy, envs, engine = _open(run, 1, spawn_seed(seed, Stream.RECORDING))
    with closing(envs):
        check_fits(
            2 * steps * envs.rows.itemsize, f"A recording of {steps:,} steps", "Lower --steps."
        )
        actor, store = PolicyActor(policy, 1, engine, None), Trajectories(envs.rows.dtype, steps)
        summary = Collector(envs, lambda obs: actor.act(obs, [0])[1], store).collect(steps=steps)
    spaces = envs.observation_space, envs.action_space
    datasets.save(output, store.by_env(), spaces, {"id": run.config()["env"]["id"]})
    return summary
