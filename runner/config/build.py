"""Instantiates a config. Whatever can be refused is refused here, before a folder is made."""

import functools
from contextlib import ExitStack, suppress
from typing import Any

import gymnasium as gym
import torch

from runner.config import parallel
from runner.config.catalogue import check_spaces
from runner.config.datasets import open_dataset
from runner.config.environments import envs_for_tests, envs_for_training
from runner.config.passwords import texts_in
from runner.config.targets import construct, locate, prepare
from runner.data import Buffer
from runner.engine import ranks
from runner.engine.graphs import Engine
from runner.errors import UsageError
from runner.nets.encoders import Unmasked
from runner.noise import GlobalStreams
from runner.policies.base import Policy
from runner.spaces import Space
from runner.streams import Stream, spawn_seed
from runner.training import gpu
from runner.training.callbacks import Callbacks
from runner.training.speed import choose_threads
from runner.training.tester import Tester
from runner.training.trainer import Parts, Trainer


def build(config: dict[str, Any], cleanup: ExitStack) -> tuple[Trainer, Tester | None]:
    """Writes into `config` what `auto` came to, for the device and the threads."""
    device = _device(config["device"])
    cleanup.callback(torch.set_num_threads, torch.get_num_threads())
    torch.set_num_threads(1)  # so that the first weights do not depend on the machine's cores
    GlobalStreams.seed(spawn_seed(config["seed"], Stream.GLOBAL))

    kind = _check_pairing(config)
    if not config["env"]["id"]:
        config["trainer"]["episode_per_test"] = 0
    make_trainer = prepare(config["trainer"], "trainer", supplied=1)
    make_trainer.keywords.update(parallel.trainer_share(make_trainer.keywords, kind))
    seed = parallel.rank_seed(config["seed"])
    prepare(config["policy"], "policy", supplied=2)  # its faults need not wait for slow envs
    envs = test_pool = buffer = None
    if kind != "offline":
        envs = envs_for_training({**config, "seed": seed})
        cleanup.callback(envs.close)
        parallel.check_keeps_step(envs)
    episodes = make_trainer.keywords["episode_per_test"]
    if episodes and ranks.rank() == 0:
        # Making an env may draw from the global generators, and tests must leave no trace.
        with GlobalStreams.forked(spawn_seed(config["seed"], Stream.TEST_GLOBAL)):
            test_pool = envs_for_tests(config, episodes, beside_others=envs is not None)
        cleanup.callback(test_pool.close)
    if not episodes and make_trainer.keywords["stop_return"] is not None:
        cure = "Set trainer.episode_per_test above 0." if config["env"]["id"] else "Give env=."
        raise UsageError(f"trainer.stop_return needs tests. {cure}")

    source = envs or open_dataset(config, test_pool)
    spaces = source.observation_space, source.action_space
    if test_pool is not None and (test_pool.observation_space, test_pool.action_space) != spaces:
        raise UsageError(
            f"The training envs have the spaces {spaces}, and the test envs "
            f"{test_pool.observation_space, test_pool.action_space}. "
            "A train_only wrapper must not change them."
        )
    # An env may have changed torch's default type. It gets that back whenever it is called.
    cleanup.callback(torch.set_default_dtype, torch.get_default_dtype())
    torch.set_default_dtype(torch.float32)
    if config["device"] == "auto" and device.type == "cuda" and ranks.size() == 1:
        with GlobalStreams.forked(0):
            trial = build_policy(config, *spaces, torch.device("cpu"))
        rows = make_trainer.keywords.get("batch_size") or make_trainer.keywords["step_per_collect"]
        device = device if gpu.gains_from_gpu(trial, rows or 1) else torch.device("cpu")
    config["device"] = device.type if ranks.size() > 1 else str(device)
    nondeterministic = set[str]()
    if device.type == "cuda":
        nondeterministic = cleanup.enter_context(gpu.deterministic())
        torch.cuda.set_device(device)
        torch.cuda.init()
        torch.cuda.manual_seed(spawn_seed(config["seed"], Stream.GLOBAL))
    policy = build_policy(config, *spaces, device)
    parallel.check_shares_gradients(policy)
    if ranks.rank():
        GlobalStreams.seed(spawn_seed(seed, Stream.GLOBAL))  # once the weights are the same
    if isinstance(source, Buffer):
        buffer = source
    elif kind == "offpolicy":
        if not config.get("buffer"):
            raise UsageError("The off-policy trainer needs a buffer. Add buffer=uniform.")
        make_buffer = prepare(config["buffer"], "buffer", supplied=3, skip=("load",))
        buffer = make_buffer(
            *spaces, source.num_envs, **parallel.buffer_share(make_buffer.keywords)
        )
    callbacks = {
        name: construct(prepare(section, f"callbacks.{name}"), f"callbacks.{name}")
        for name, section in config["callbacks"].items()
    }
    engine = Engine(device)
    parts = Parts(seed, policy, engine, Callbacks(callbacks), envs, buffer, nondeterministic)
    trainer: Trainer = make_trainer(parts)
    config["engine"]["threads"] = config["engine"]["threads"] or choose_threads(trainer)
    torch.set_num_threads(config["engine"]["threads"])
    if test_pool is None:
        return trainer, None
    # Training warns of a float beyond its bounds, where it has envs.
    return trainer, Tester(
        policy, test_pool, engine, trainer.test_max_steps, watches_bounds=not envs
    )


def build_policy(
    config: dict[str, Any], observation_space: Space, action_space: Space, device: torch.device
) -> Policy:
    make = prepare(config["policy"], "policy", supplied=2)
    kind: Any = make.func
    check_spaces(kind, observation_space, action_space)
    if make.keywords.get("encoder") and config.get("env", {}).get("action_mask") == "method":
        make.keywords["encoder"] = functools.partial(Unmasked, make.keywords["encoder"])
    usual = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)  # whatever the program that loads an agent has chosen
    try:
        with device:
            policy: Policy = construct(make, "policy", observation_space, action_space)
    finally:
        torch.set_default_dtype(usual)
    policy.eval()  # a module's own train() need not return anything
    return policy


def modules_named(config: dict[str, Any]) -> set[str]:
    """Return the modules that hold the config's env and its targets."""
    targets = [text for key, text in texts_in(config).items() if key.endswith("._target_")]
    module, _, name = (config["env"]["id"] or "").rpartition(":")
    entry = getattr(gym.registry.get(name), "entry_point", None)
    makers = [
        entry.partition(":")[0] if isinstance(entry, str) else getattr(entry, "__module__", "")
    ]
    for target in targets:
        with suppress(UsageError):  # of a section that this run does not use
            makers.append(getattr(locate({"_target_": target}, target), "__module__", ""))
    return set(filter(None, [module, *makers]))


def _device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index, count = int(name.partition(":")[2] or ranks.local_gpu()), torch.cuda.device_count()
    if index >= count:
        raise UsageError(f"device={name}: torch sees {count} GPUs here. Use device=cpu.")
    return torch.device("cuda", index)


def _check_pairing(config: dict[str, Any]) -> str:
    policy = locate(config["policy"], "policy")
    if not (isinstance(policy, type) and issubclass(policy, Policy)):
        raise UsageError("policy._target_ must name a subclass of runner.policies.Policy.")
    kind: str = locate(config["trainer"], "trainer").kind
    if kind not in policy.trainers:
        cure = " or ".join(f"trainer={name}" for name in policy.trainers)
        raise UsageError(
            f"The policy {policy.__name__} cannot use trainer={kind}. It needs {cure}."
        )
    if kind == "offline" and not config["dataset"]:
        raise UsageError(
            "Offline training needs dataset=FILE. `python -m runner record` makes one."
        )
    if kind != "offline" and config["dataset"]:
        raise UsageError(
            f"trainer={kind} would ignore dataset=. Use an offline policy, such as bc."
        )
    if kind == "onpolicy" and config.get("buffer"):
        raise UsageError("The on-policy trainer has no replay buffer. Add ~buffer.")
    buffer = config.get("buffer") or {}
    if kind == "offline" and buffer and (buffer.get("load") or locate(buffer, "buffer") != Buffer):
        raise UsageError("The offline trainer draws uniformly from dataset=. Add ~buffer.")
    return kind
