"""Instantiates a config. Whatever can be refused is refused here, before a folder is made."""

import logging
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import torch

from runner.config.games import OPPONENT_KEYS, listed
from runner.config.schema import Config
from runner.config.targets import construct, locate, prepare, targets_in, with_typed_numbers
from runner.config.tested_env import as_tested
from runner.core import gpus, ranks
from runner.core.cores import within_thread_limit
from runner.core.errors import UsageError
from runner.core.goal import HIGHER_IS_BETTER, Goal
from runner.core.noise import GlobalStreams
from runner.core.spaces.roster import roster_of
from runner.core.streams import Stream, spawn_seed
from runner.core.trees import with_values
from runner.engine.graphs import Engine
from runner.envs.factory import defining_module
from runner.envs.pools.base import Pool
from runner.launch import games, parallel
from runner.launch.datasets import open_beside_envs, open_dataset
from runner.launch.environments import (
    check_test_spaces,
    curriculum_of,
    envs_for_tests,
    envs_for_training,
)
from runner.launch.game_tests import game_tester
from runner.launch.hindsight import connect_goals
from runner.launch.opponents import modules_of
from runner.launch.policies import build_policy, prepare_policy
from runner.launch.rewards import build_rewards, check_rewards, needing_dataset
from runner.policies.base import Policy
from runner.replay.buffer import Buffer
from runner.training import gpu
from runner.training.callbacks import Callbacks
from runner.training.speed import choose_threads
from runner.training.tester import BaseTester, Tester
from runner.training.trainer import Parts, Trainer

log = logging.getLogger(__name__)


class Built(NamedTuple):
    """A run's parts, and its config with what each `auto` and `null` came to."""

    trainer: Trainer
    tester: BaseTester | None
    config: Config


def build(config: Config, cleanup: ExitStack) -> Built:
    """Build the envs, the policy and the trainer. `cleanup` closes them, and resets torch."""
    device = _device(config["device"])
    cleanup.callback(torch.set_num_threads, torch.get_num_threads())
    torch.set_num_threads(1)  # so that the first weights do not depend on the machine's cores
    GlobalStreams.seed(spawn_seed(config["seed"], Stream.GLOBAL))
    kind = _check_pairing(config)
    has_test_env = bool(as_tested(config)["env"]["id"])
    if not has_test_env:
        if config.get("test_env"):
            raise UsageError("test_env changes an env, and this run has none. Give env=.")
        config = with_values(config, {"trainer.episode_per_test": 0})
    make_trainer = prepare(config["trainer"], "trainer", supplied=1)
    settings, seed = make_trainer.keywords, parallel.rank_seed(config["seed"])
    settings.update(parallel.trainer_share(settings, kind))
    prepare_policy(config)  # its faults need not wait for slow envs

    envs = test_envs = None
    if kind != "offline":
        envs, config = envs_for_training(config, seed)
        cleanup.callback(envs.close)
        parallel.check_keeps_step(envs)
    if roster := envs and roster_of(envs.observation_space):
        config = games.settle(config, roster, settings)
    else:
        games.refuse_game_settings(config)
    if (episodes := settings["episode_per_test"]) and ranks.rank() == 0:
        # Making an env may draw from the global generators, and tests must leave no trace.
        with GlobalStreams.forked(spawn_seed(config["seed"], Stream.TEST_GLOBAL)):
            test_envs, config = envs_for_tests(config, episodes, beside_others=envs is not None)
            cleanup.callback(test_envs.close)
            if envs and not roster:  # a game's tester checks each group's
                check_test_spaces(config, envs, test_envs)
    if (goal := Goal.of(settings)).mode == "min" and goal.metric in HIGHER_IS_BETTER:
        log.warning(
            f"With trainer.best_mode=min, the best checkpoint has the lowest {goal.metric}."
        )
    if not episodes:
        _refuse_what_needs_tests(settings, has_test_env)
    source, config = (envs, config) if envs else open_dataset(config, test_envs)
    spaces = source.observation_space, source.action_space
    spaces = games.policy_spaces(config, roster) if roster else spaces
    dataset, config = open_beside_envs(config, envs) if envs else (None, config)

    # An env may have changed torch's default type. It gets that back whenever it is called.
    cleanup.callback(torch.set_default_dtype, torch.get_default_dtype())
    torch.set_default_dtype(torch.float32)
    if config["device"] == "auto" and device.type == "cuda" and ranks.size() == 1:
        with GlobalStreams.forked(0):
            trial = build_policy(config, *spaces, torch.device("cpu"))
        rows = settings.get("batch_size") or settings["step_per_collect"]
        device = device if gpu.gains_from_gpu(trial, rows or 1) else torch.device("cpu")
    nondeterministic = set[str]()
    if device.type == "cuda":
        device = _among_other_jobs(device, config["device"], cleanup)
        nondeterministic = cleanup.enter_context(gpu.deterministic())
        torch.cuda.set_device(device)
        torch.cuda.init()
        torch.cuda.manual_seed(spawn_seed(config["seed"], Stream.GLOBAL))
    policy = build_policy(config, *spaces, device)
    parallel.check_shares_gradients(policy)
    if ranks.rank():
        GlobalStreams.seed(spawn_seed(seed, Stream.GLOBAL))  # once the weights are the same

    def make_buffer(rows_of: Pool) -> Buffer | None:
        return _buffer_for(rows_of, config, cleanup) if kind == "offpolicy" else None

    buffer = source if isinstance(source, Buffer) else None if roster else make_buffer(source)
    callbacks = {
        name: construct(prepare(section, f"callbacks.{name}"), f"callbacks.{name}")
        for name, section in config["callbacks"].items()
    }
    engine = Engine(device)
    parts = Parts(seed, policy, engine, Callbacks(callbacks), envs, buffer, nondeterministic)
    parts.curriculum, parts.dataset = curriculum_of(config), dataset
    if roster:
        trainer: Trainer = games.game_trainer(config, parts, make_trainer, make_buffer)
    else:
        parts.rewards = build_rewards(config, policy, device)
        trainer = make_trainer(parts)
    threads, mode = config["engine"]["threads"], config["engine"]["mode"]
    threads = threads or within_thread_limit(choose_threads(trainer, mode))
    torch.set_num_threads(threads)
    tester: BaseTester | None = None
    if test_envs and roster:
        tester = game_tester(config, policy, test_envs, engine, trainer.test_max_steps)
    elif test_envs:  # training warns of a float beyond its bounds, where it has envs
        tester = Tester(policy, test_envs, engine, trainer.test_max_steps, watches_bounds=not envs)
    # Without its index, a GPU is chosen anew at a resume.
    is_assigned = ranks.size() > 1 or (gpus.are_shared() and ":" not in config["device"])
    chosen = {"device": device.type if is_assigned else str(device), "engine.threads": threads}
    return Built(trainer, tester, with_typed_numbers(with_values(config, chosen)))


def _buffer_for(envs: Pool, config: Config, cleanup: ExitStack) -> Buffer:
    if not config.get("buffer"):
        raise UsageError("The off-policy trainer needs a buffer. Add buffer=uniform.")
    make = prepare(config["buffer"], "buffer", supplied=3, skip=("load",))
    size = -(-make.keywords["size"] // ranks.size())
    buffer: Buffer = make(envs.observation_space, envs.action_space, envs.num_envs, size=size)
    connect_goals(buffer, config, cleanup)
    return buffer


def modules_named(config: Config) -> set[str]:
    """Return the modules that hold the config's envs, its opponents and its targets."""
    makers = [name for each in (config, as_tested(config)) for name in _modules_of(each["env"])]
    makers += (name for key in OPPONENT_KEYS for name in modules_of(listed(config.get(key))))
    for target in targets_in(config):
        with suppress(UsageError):  # of a section that this run does not use
            makers.append(getattr(locate({"_target_": target}, target), "__module__", ""))
    return set(filter(None, makers))


def _modules_of(env: dict[str, Any]) -> tuple[str, str]:
    """Return the module that registers the env, and the one that makes it."""
    module, _, name = (env["id"] or "").rpartition(":")
    return module, defining_module(name)


def _refuse_what_needs_tests(settings: dict[str, Any], has_env: bool) -> None:
    cure = "Set trainer.episode_per_test above 0." if has_env else "Give env=."
    if settings["stop_return"] is not None:
        raise UsageError(f"trainer.stop_return needs tests. {cure}")
    if (goal := Goal.of(settings)).needs_tests and goal != Goal():
        raise UsageError(f"trainer.best_metric={goal.metric} needs tests. {cure}")


def _device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index, count = int(name.partition(":")[2] or ranks.local_gpu()), torch.cuda.device_count()
    if index >= count:
        raise UsageError(f"device={name}: torch sees {count} GPUs here. Use device=cpu.")
    return torch.device("cuda", index)


def _among_other_jobs(device: torch.device, asked: str, cleanup: ExitStack) -> torch.device:
    """Return the GPU that a sweep's job gets. One that the user has named stays."""
    is_free = gpus.are_shared() and ":" not in asked
    indices = range(torch.cuda.device_count()) if is_free else range(device.index, device.index + 1)
    return torch.device("cuda", gpus.take_one(indices, cleanup))


def _check_pairing(config: Config) -> str:
    policy = locate(config["policy"], "policy")
    if not (isinstance(policy, type) and issubclass(policy, Policy)):
        raise UsageError("policy._target_ must name a subclass of runner.policies.Policy.")
    kind: str = locate(config["trainer"], "trainer").kind
    if kind not in policy.trainers:
        cure = " or ".join(f"trainer={name}" for name in policy.trainers)
        raise UsageError(
            f"The policy {policy.__name__} cannot use trainer={kind}. It needs {cure}."
        )
    check_rewards(config, kind)
    if kind == "offline" and not config["dataset"]:
        raise UsageError(
            "Offline training needs dataset=FILE. `python -m runner record` makes one."
        )
    if kind != "offline":
        _check_online_data(config, kind, policy)
    if kind == "offline" and curriculum_of(config):
        raise UsageError("An offline run has no training envs, so it would ignore env.curriculum.")
    if kind == "onpolicy" and config.get("buffer"):
        raise UsageError("The on-policy trainer has no replay buffer. Add ~buffer.")
    buffer = config.get("buffer") or {}
    if kind == "offline" and buffer and (buffer.get("load") or locate(buffer, "buffer") != Buffer):
        raise UsageError("The offline trainer draws uniformly from dataset=. Add ~buffer.")
    return kind


def _check_online_data(config: Config, kind: str, policy: type[Policy]) -> None:
    """Refuse an online run that lacks its env or its dataset, or that would ignore the dataset."""
    readers = [f"The policy {policy.__name__}"] * getattr(policy, "_needs_dataset", False)
    readers += [f"reward={name}" for name in needing_dataset(config)]
    if readers and not config["dataset"]:
        raise UsageError(f"{readers[0]} needs dataset=FILE. `python -m runner record` makes one.")
    if config["dataset"] and not readers:
        raise UsageError(
            f"trainer={kind} would ignore dataset=. Use an offline policy, such as bc, or imitate "
            "the data with 'reward=[gail]'."
        )
    if not config["env"]["id"]:
        raise UsageError(
            f"trainer={kind} collects from an env, and does not take that from dataset=. Give env=."
        )
