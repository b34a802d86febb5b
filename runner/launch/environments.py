"""Building a config's envs."""

import functools
import logging
import re
from contextlib import closing
from typing import Any

import gymnasium as gym

from runner.config.schema import Config
from runner.config.targets import nested, prepare
from runner.config.tested_env import as_tested, without_test_settings
from runner.core.errors import UsageError, describe_error
from runner.core.schedules import Schedule
from runner.core.settings import AnySchedule, check_value
from runner.core.spaces import layout
from runner.core.spaces.masks import MASK, choice_count, has_mask
from runner.core.spaces.roster import roster_of
from runner.core.spaces.sizes import check_size
from runner.core.trees import with_values
from runner.envs.commands import Command
from runner.envs.factory import EnvFactory
from runner.envs.games.making import is_in_both_registries, registered_game
from runner.envs.pools.base import Pool, SyncPool
from runner.envs.pools.native import NativePool
from runner.envs.pools.processes import SubprocessPool
from runner.envs.pools.tensor import TensorPool
from runner.envs.pools.vectors import make_vector
from runner.envs.statistics import Statistics
from runner.envs.wrappers.layers import Wrapping
from runner.envs.wrappers.rewards import RewardMetric
from runner.launch import wrapper_state
from runner.launch.groups import wants_state
from runner.launch.masks import mask_setting
from runner.launch.own_envs import check_is_at_hand

log = logging.getLogger(__name__)

# Of Gymnasium's own envs, only in these can an agent stay for ever. The way has 13 steps.
_CLIFF, _CLIFF_TEST_STEPS = re.compile(r"(gymnasium:)?CliffWalking(Slippery)?(-v\d)?"), 1000


def env_factory(config: Config, statistics: Statistics | None = None) -> EnvFactory:
    """Return what makes the config's envs, with its wrappers checked."""
    wrappers = tuple(_wrapping(name, section) for name, section in config["wrapper"].items())
    env = config["env"]
    check_is_at_hand(env["id"])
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
        statistics=statistics or {},
        game_spec=registered_game(env["id"]),
        with_state=wants_state(config),
    )


def _wrapping(name: str, section: dict[str, Any]) -> Wrapping:
    key, flags = f"wrapper.{name}", ("train_only", "test_only")
    only = [check_value(bool, section.get(flag, False), f"{key}.{flag}") for flag in flags]
    if all(only):
        raise UsageError(f"{key} is both train_only and test_only. Set one of them to false.")
    return Wrapping(name, prepare(section, key, supplied=1, skip=flags), *only)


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


def _pool(
    config: Config, seed: int, most: int | None, statistics: Statistics | None = None
) -> tuple[Pool, Config]:
    """Return envs for training if `most` is None, and the config with what they have settled."""
    make_pool: Any = prepare(config["collector"], "collector", supplied=3)
    training = most is None
    factory = env_factory(config if training else as_tested(config), statistics)
    make_env: Any = factory.for_training if training else factory.for_tests
    kind = make_pool.func if isinstance(make_pool.func, type) else Pool
    if issubclass(kind, NativePool | TensorPool) and factory.is_game():
        raise UsageError(f"{factory.id} is a game. Use collector=sync, subprocess or async.")
    if issubclass(kind, NativePool):
        make_env = functools.partial(make_vector, factory, training=training)
    curriculum = curriculum_of(config)
    count = make_pool.keywords["num_envs"]
    if issubclass(kind, TensorPool) and not training:
        make_pool = SyncPool  # so that a score on a Gymnasium id is from Gymnasium's own env
    restore = training and config["env"]["restore"]
    pool: Pool = make_pool(make_env, seed, restore, num_envs=min(most or count, count))
    if _CLIFF.fullmatch(factory.id):
        pool.usual_test_limit = _CLIFF_TEST_STEPS
    if training and isinstance(pool, SubprocessPool) and "num_workers" in config["collector"]:
        # Each worker has global generators of its own, so a resume needs as many.
        config = with_values(config, {"collector.num_workers": pool.num_workers})
    try:
        _check_one_hot_size(config, pool)
        if training:
            _start_curriculum(pool, curriculum)
        if config["env"]["action_mask"] != "auto":
            return pool, config
        info = pool.first_info() if _may_lack_masks(pool) else {}
        config = with_values(config, {"env.action_mask": mask_setting(config, info)})
    except BaseException:
        pool.close()
        raise
    if MASK not in info:
        return pool, config
    pool.close()
    return _pool(config, seed, most, statistics)


def _may_lack_masks(pool: Pool) -> bool:
    """Return whether some agent chooses among options, and has no mask in its observation."""
    pairs = [(pool.observation_space, pool.action_space)]
    if roster := roster_of(pool.observation_space):
        pairs = list(zip(roster.observation_spaces, roster.action_spaces, strict=True))
    return any(choice_count(actions) and not has_mask(seen) for seen, actions in pairs)


def _check_one_hot_size(config: Config, pool: Pool) -> None:
    """Refuse more states than our encoders can give an input each. The user's may embed them."""
    policy = config["policy"]
    has_networks = policy["_target_"].startswith("runner.") and "encoder" in policy
    if has_networks and not isinstance(policy["encoder"], dict):
        check_size(pool.observation_space, "The env's observation", options=True)


def curriculum_of(config: Config) -> dict[str, Schedule]:
    """Return the schedule of each attribute in `env.curriculum`."""
    given = config["env"].get("curriculum") or {}
    return {
        name: check_value(AnySchedule, value, f"env.curriculum.{name}")
        for name, value in given.items()
        if value is not None
    }


def _start_curriculum(pool: Pool, curriculum: dict[str, Schedule]) -> None:
    for name, schedule in curriculum.items():
        try:
            pool.send(Command(str(name), (schedule.start,)))
        except UsageError as error:
            raise UsageError(f"env.curriculum.{name}: {error}") from error


def envs_for_training(config: Config, seed: int) -> tuple[Pool, Config]:
    """Return the training envs, and the config with the action mask and the workers settled."""
    pool, config = _pool(config, seed, None)
    limits = pool.time_limits
    if limits and limits[0] > limits[-1]:
        log.warning(
            f"The time limit of {limits[0]} has no effect, since the env's own is {limits[-1]}. "
            "env.max_episode_steps raises that."
        )
    if is_in_both_registries(name := config["env"]["id"].rpartition(":")[2]):
        log.warning(
            f"Gymnasium and PettingZoo both have a {name}, and this run has Gymnasium's. To train "
            "on the game, register it under another id."
        )
    return pool, config


def envs_for_tests(
    config: Config,
    most: int,
    seed: int = 0,
    *,
    beside_others: bool = False,
    statistics: Statistics | None = None,
) -> tuple[Pool, Config]:
    """Return as many envs as training has, or `most`, and the config with the mask settled."""
    try:
        pool, config = _pool(config, seed, most, statistics)
    except Exception as error:  # the env's own, of any kind
        if config.get("test_env"):
            cause = error if isinstance(error, UsageError) else describe_error(error)
            message = f"With test_env's settings, the env cannot be made: {cause}"
            if config["test_env"].get("id") and config["env"]["kwargs"]:
                message += "\nIt gets env.kwargs too. +test_env.kwargs.NAME=null leaves one out."
            raise UsageError(message) from error
        if not beside_others or isinstance(error, UsageError):
            raise
        cause = str(error).strip().rpartition("\n")[2]
        raise UsageError(
            f"The env was made for training, but not again for tests: {cause}. If only one can be "
            "open at a time, set trainer.episode_per_test=0."
        ) from error
    if statistics is None and pool.statistics:
        names = ", ".join(sorted({name.partition(".")[0] for name in pool.statistics}))
        log.warning(
            f"In tests, {names} keeps running statistics of its own, so their scale is not that of "
            f"training. `evaluate` uses training's. {wrapper_state.CURE}"
        )
    return pool, config


def check_test_spaces(config: Config, envs: Pool, test_envs: Pool) -> None:
    """Refuse test envs that the agent does not fit.

    Where they are meant to differ, so may their observations' bounds, which often follow the data.
    """
    spaces, tested = ((each.observation_space, each.action_space) for each in (envs, test_envs))
    if spaces == tested:
        return
    plain = without_test_settings(config)
    if plain != config and layout(spaces[0]) == layout(tested[0]) and spaces[1] == tested[1]:
        if isinstance(envs, NativePool) or not any(
            each.get("train_only") for each in config["wrapper"].values()
        ):
            return
        with closing(env_factory(plain).for_tests()) as env:  # were those wrappers the cause?
            if env.observation_space == spaces[0]:
                return
    raise UsageError(
        f"The training envs have the spaces {spaces}, and the test envs {tested}. A train_only "
        "wrapper must not change them, and test_env or a test_only wrapper may change only an "
        "observation's bounds."
    )
