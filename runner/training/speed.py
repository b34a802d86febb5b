"""Choosing the engine and the threads, from the config alone so that one command has one result."""

import logging
import platform
from typing import Literal

import torch
from torch import nn

from runner.cores import core_ids
from runner.engine.cache import toolchain
from runner.engine.graphs import COMPILE_ERRORS
from runner.errors import UsageError
from runner.training.trainer import Trainer

log = logging.getLogger(__name__)

Mode = Literal["auto", "eager", "compiled"]
# Rough seconds that compiling saves on each call, and that it costs with an empty cache.
_SAVED_PER_ACT, _SAVED_PER_UPDATE, _COST = 50e-6, 1e-3, 4.0
_WORK_PER_THREAD = 2**28  # parameters times rows
_MOST_THREADS = 8


def choose_threads(trainer: Trainer) -> int:
    """On small networks, threads spend more time waiting for each other than they save."""
    if trainer.parts.engine.device.type != "cpu":
        return 1
    policy = trainer.policy
    work = trainer.batch_rows * sum(p.numel() for p in policy.parameters() if p.requires_grad)
    convolves = any(isinstance(module, nn.Conv2d) for module in policy.modules())
    wanted = _MOST_THREADS if convolves else 1 + work // _WORK_PER_THREAD
    return min(wanted, _MOST_THREADS, len(core_ids()))


def start_engine(trainer: Trainer, mode: Mode) -> Literal["eager", "compiled"]:
    acts, updates = trainer.planned_calls()
    gains = acts * _SAVED_PER_ACT + updates * _SAVED_PER_UPDATE > _COST
    if mode == "eager" or (mode == "auto" and not gains):
        return "eager"
    try:
        trainer.parts.engine.compile(trainer.policy)
    except COMPILE_ERRORS as error:
        if mode == "compiled":
            raise UsageError(f"engine.mode=compiled: {error}. Use engine.mode=eager.") from error
        log.warning("Running eagerly, which is slower: %s.", error)
        return "eager"
    return "compiled"


def arithmetic(engine: str, device: torch.device) -> dict[str, str]:
    """All that decides how numbers are rounded. A resume is exact only if none has changed."""
    on_gpu = device.type == "cuda"
    cpu = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    return {
        "engine": engine,
        "device": torch.cuda.get_device_name(device) if on_gpu else cpu,
        "thread count": str(torch.get_num_threads()),
        "torch version": str(torch.__version__),
        "compiler": toolchain() if engine == "compiled" and not on_gpu else "none",
    }
