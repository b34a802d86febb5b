"""Recording what a saved agent does, as a dataset."""

import json
from collections.abc import Sequence
from contextlib import closing

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec

from runner.collect.actors import Actions, Actor, PolicyActor
from runner.collect.collector import Collector
from runner.collect.steps import Summary
from runner.config.tested_env import as_tested, without_test_settings
from runner.core.errors import UsageError
from runner.core.memory import check_fits
from runner.core.noise import Noise
from runner.core.spaces import Array, pick
from runner.core.streams import Stream, spawn_seed
from runner.datasets.dataset import Dataset
from runner.deploy.opening import open_run
from runner.engine.graphs import Engine
from runner.envs.tensor.entry_points import makeable
from runner.launch.groups import is_of_game
from runner.launch.saved import SavedRun
from runner.policies.base import Policy
from runner.policies.random import Random
from runner.replay.trajectories import Trajectories


class _Recorded(Actor):
    """The agent's best action with noise on it, stored as the env gets it."""

    def __init__(self, policy: Policy, engine: Engine, noise: float, seed: int) -> None:
        self._agent = PolicyActor(policy, 1, engine, None)
        random = Random(policy.observation_space, policy.action_space)
        self._random = PolicyActor(random, 1, engine, Noise(seed))
        self._map = random.action_map  # linear, where the agent's may squash
        self._noise, self._rng = noise, np.random.default_rng(seed)
        self.fed_back = self._agent.fed_back

    def act(self, obs: Array, env_ids: Sequence[int]) -> Actions:
        actions = self._agent.act(obs, env_ids)[1].copy()
        for path, to_env in self._map.arrays().items() if self._noise else ():
            part = pick(actions, path)
            if to_env.continuous:
                scaled = to_env.flat(to_env.inverse(torch.tensor(part)))
                shift = torch.from_numpy(self._rng.normal(0, self._noise, tuple(scaled.shape)))
                part[...] = to_env(scaled + shift).numpy()
            elif self._rng.random() < self._noise:
                part[...] = pick(self._random.act(obs, env_ids)[1], path)
        if self._noise and "action" in self.fed_back:
            self._agent.overrule(self._features(actions))
        return actions, actions, None

    def _features(self, actions: Array) -> torch.Tensor:
        parts = self._map.arrays().items()
        scaled = ((each, each.inverse(torch.tensor(pick(actions, path)))) for path, each in parts)
        return torch.cat([each.features(each.flat(part)) for each, part in scaled], -1)

    def begin_episodes(self, env_ids: Sequence[int]) -> None:
        self._agent.begin_episodes(env_ids)

    def tell_rewards(self, env_ids: Sequence[int], rewards: Array) -> None:
        self._agent.tell_rewards(env_ids, rewards)


def record(run: SavedRun, steps: int, seed: int, noise: float = 0) -> tuple[Dataset, Summary]:
    """Play `steps` steps with the run's best agent, and return them as a dataset.

    `noise` is the deviation of Gaussian noise on continuous actions, scaled to [-1, 1], or the
    chance that a discrete action is replaced by a random one.
    """
    config = without_test_settings(run.config())  # data to train on must not come from tests
    if not config["env"]["id"]:
        raise UsageError(f"{run.folder.path} trained without an env, so it has none to record in.")
    if is_of_game(config):
        raise UsageError(f"A dataset holds one agent's steps, and {config['env']['id']} is a game.")
    config = run.with_passwords(config, "env", "wrapper", "trainer")
    policy, envs, engine = open_run(run, config, 1, spawn_seed(seed, Stream.RECORDING))
    with closing(envs):
        if noise > 1 and not policy.action_map.continuous:
            raise UsageError(f"--noise {noise:g}: for discrete actions it is a chance, up to 1.")
        check_fits(
            2 * steps * envs.rows.itemsize, f"A recording of {steps:,} steps", "Lower --steps."
        )
        actor = _Recorded(policy, engine, noise, spawn_seed(seed, Stream.RECORDING, 1))
        store = Trajectories(envs.rows.dtype, steps)
        summary = Collector(envs, actor, store).collect(steps=steps)
    env = {"env": as_tested(config)["env"], "wrapper": config["wrapper"]}
    return Dataset(envs.observation_space, envs.action_space, store.by_env(), env=env), summary


def spec_of(data: Dataset) -> EnvSpec | None:
    """Return Gymnasium's description of a recording's env, where that alone makes the same env."""
    if not data.env or data.env["wrapper"]:
        return None
    env = data.env["env"]
    if "_target_" in json.dumps(env):
        return None
    with closing(gym.make(makeable(env["id"]), env["max_episode_steps"], **env["kwargs"])) as made:
        spaces = data.observation_space, data.action_space
        by_name = made.spec and isinstance(made.spec.entry_point, str)  # a class cannot be written
        fits = (made.observation_space, made.action_space) == spaces
        return made.spec if by_name and fits else None
