"""Building a config's envs."""

import logging
from typing import Any

from runner.config.targets import nested, prepare
from runner.envs.factory import EnvFactory, Wrapping
from runner.envs.pool import Pool
from runner.settings import check_value

log = logging.getLogger(__name__)


def env_factory(config: dict[str, Any]) -> EnvFactory:
    wrappers = tuple(
        Wrapping(
            name,
            prepare(section, f"wrapper.{name}", supplied=1, skip=("train_only",)),
            check_value(bool, section.get("train_only", False), f"wrapper.{name}.train_only"),
        )
        for name, section in config["wrapper"].items()
    )
    env = config["env"]
    kwargs = nested(env["kwargs"], "env.kwargs")
    return EnvFactory(wrappers, env["id"], kwargs, env["max_episode_steps"])


def envs_for_training(config: dict[str, Any]) -> Pool:
    make_pool = prepare(config["collector"], "collector", supplied=3)
    pool: Pool = make_pool(
        env_factory(config).for_training, config["seed"], config["env"]["restore"]
    )
    limits = pool.time_limits
    if limits and limits[0] > limits[-1]:
        log.warning(
            f"The time limit of {limits[0]} has no effect, since the env's own is {limits[-1]}. "
            "env.max_episode_steps raises that."
        )
    return pool


def envs_for_tests(config: dict[str, Any], most: int, seed: int = 0) -> Pool:
    """As many as there are training envs, but no more than `most`."""
    make_pool = prepare(config["collector"], "collector", supplied=3)
    count = min(most, make_pool.keywords["num_envs"])
    pool: Pool = make_pool(env_factory(config).for_tests, seed, False, num_envs=count)
    return pool
