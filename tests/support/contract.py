"""Every policy in conf/, with each kind of action that it takes. A new file joins by itself."""

from pathlib import Path

import numpy as np
import toys
from gymnasium import spaces
from policy_parts import config_of

from runner.collect import Collector
from runner.config.catalogue import catalogue
from runner.data import Dataset
from runner.envs import SyncPool
from runner.replay.trajectories import Trajectories

KINDS = {"discrete": spaces.Discrete, "box": spaces.Box}
CATALOGUE = catalogue()
POLICIES = {name: entry.policy for name, entry in CATALOGUE.items()}
CASES = [
    (name, kind)
    for name, policy in POLICIES.items()
    for kind, space in KINDS.items()
    if issubclass(space, policy.action_spaces)
]
REMEMBERING = [(name, kind) for name, kind in CASES if "memory" in config_of(name)["policy"]]
SMALL_BUDGETS = {
    "offpolicy": "trainer.warmup_steps=40 trainer.batch_size=32 trainer.update_per_step=1 "
    "collector.num_envs=2",
    "onpolicy": "trainer.step_per_collect=50 collector.num_envs=3",
    "offline": "trainer.batch_size=32",
}
SMALL_SETTINGS = {
    "hidden_sizes": "[32]",
    "num_quantiles": 5,
    "num_acting_quantiles": 5,
    "num_cosines": 8,
    "policy_delay": 2,
    "cg_iterations": 3,
    "critic_steps": 2,
}


def trainer_of(name):
    return CATALOGUE[name].trainer


def needs_dataset(name):
    return trainer_of(name) == "offline" or getattr(POLICIES[name], "_needs_dataset", False)


def env_of(name, kind):
    """The id of a small env that the policy can handle."""
    if POLICIES[name].tabular:
        return "FrozenLake-v1"
    return {"discrete": "CartPole-v1", "box": "Pendulum-v1"}[kind]


def small(name, **policy_settings):
    """Overrides for a quick run. A setting that the policy lacks is left out."""
    settings = SMALL_SETTINGS | policy_settings
    known = config_of(name)["policy"]
    words = [f"policy.{key}={value}" for key, value in settings.items() if key in known]
    words += ["dataset=data.hdf5"] * needs_dataset(name)
    return " ".join([f"policy={name}", SMALL_BUDGETS[trainer_of(name)], *words])


def write_dataset(make_env, act, steps):
    envs = SyncPool(make_env, num_envs=1)
    store = Trajectories(envs.rows.dtype)
    Collector(envs, act, store).collect(steps=steps)
    spaces_ = envs.observation_space, envs.action_space
    Dataset(*spaces_, store.by_env()).save(Path("data.hdf5"))


def write_random_dataset(make_env, steps=200):
    space = make_env().action_space
    space.seed(0)
    write_dataset(make_env, lambda obs: [space.sample()], steps)


def write_bandit_dataset(kind):
    """Right nine times in ten."""
    env, rng = toys.Bandit(kind), np.random.default_rng(0)
    env.action_space.seed(0)

    def act(obs):
        return [env.right[int(obs.item() > 0)] if rng.random() < 0.9 else env.action_space.sample()]

    write_dataset(lambda: toys.Bandit(kind), act, 500)
