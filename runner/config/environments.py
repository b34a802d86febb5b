"""Building a config's envs."""

import functools
import logging
from typing import Any

import gymnasium as gym

from runner.config.masks import mask_setting
from runner.config.targets import nested, prepare
from runner.envs.factory import EnvFactory
from runner.envs.layers import Wrapping
from runner.envs.native import NativePool
from runner.envs.pool import Pool
from runner.envs.processes import SubprocessPool
from runner.envs.rewards import RewardMetric
from runner.envs.vectors import make_vector
from runner.errors import UsageError
from runner.settings import check_value
from runner.spaces.masks import MASK, choice_count, has_mask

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
    return EnvFactory(
        wrappers,
        env["id"],
        nested(env["kwargs"], "env.kwargs"),
        env["max_episode_steps"],
        mask_in_info=env["action_mask"] in (True, "method"),
        asks_for_masks=env["action_mask"] is not False,
        max_sequence_length=env["max_sequence_length"],
        reward_metric=_reward_metric(config["trainer"].get("reward_metric")),
        spec=gym.registry.get(env["id"]),
    )


def _reward_metric(value: Any) -> RewardMetric | None:
    key = "trainer.reward_metric"
    built = nested(value, key)
    try:
        metric: RewardMetric | None = check_value(RewardMetric | None, built, key)
    except UsageError:
        raise UsageError(
            f"{key}={value}: it should be sum, mean, min, max, an index, a list of weights, or a "
            "function as {_target_: MODULE.NAME, _partial_: true}."
        ) from None
    return metric


def _pool(config: dict[str, Any], seed: int, most: int | None) -> Pool:
    """For training if `most` is None."""
    make_pool: Any = prepare(config["collector"], "collector", supplied=3)
    factory, training = env_factory(config), most is None
    make_env: Any = factory.for_training if training else factory.for_tests
    if isinstance(make_pool.func, type) and issubclass(make_pool.func, NativePool):
        make_env = functools.partial(make_vector, factory, training=training)
    count = make_pool.keywords["num_envs"]
    restore = training and config["env"]["restore"]
    pool: Pool = make_pool(make_env, seed, restore, num_envs=min(most or count, count))
    if training and isinstance(pool, SubprocessPool) and "num_workers" in config["collector"]:
        # Each worker has global generators of its own, so a resume needs as many.
        config["collector"]["num_workers"] = pool.num_workers
    if config["env"]["action_mask"] != "auto":
        return pool
    try:
        unmasked = choice_count(pool.action_space) and not has_mask(pool.observation_space)
        info = pool.first_info() if unmasked else {}
        config["env"]["action_mask"] = mask_setting(config, info)
    except BaseException:
        pool.close()
        raise
    if MASK not in info:
        return pool
    pool.close()
    return _pool(config, seed, most)


def envs_for_training(config: dict[str, Any]) -> Pool:
    """Writes into `config` what `auto` came to, for the action mask and the workers."""
    pool = _pool(config, config["seed"], None)
    limits = pool.time_limits
    if limits and limits[0] > limits[-1]:
        log.warning(
            f"The time limit of {limits[0]} has no effect, since the env's own is {limits[-1]}. "
            "env.max_episode_steps raises that."
        )
    return pool


def envs_for_tests(
    config: dict[str, Any], most: int, seed: int = 0, *, beside_others: bool = False
) -> Pool:
    """As many as there are training envs, but no more than `most`."""
    try:
        return _pool(config, seed, most)
    except Exception as error:  # the env's own, of any kind
        if not beside_others or isinstance(error, UsageError):
            raise
        cause = str(error).strip().rpartition("\n")[2]
        raise UsageError(
            f"The env was made for training, but not again for tests: {cause}. If only one can be "
            "open at a time, set trainer.episode_per_test=0."
        ) from error
