"""Choosing the engine and the threads, from the config alone so that one command has one result."""

import logging
import platform
from collections.abc import Callable
from typing import Literal

import gymnasium
import numpy as np
import torch

from runner.core import ranks
from runner.core.cores import core_ids
from runner.core.errors import UsageError
from runner.engine.cpu.cache import toolchain
from runner.engine.graphs import COMPILE_ERRORS, Compiled, Engine
from runner.engine.program import TorchCall, writes
from runner.envs.pools.tensor import TensorPool
from runner.training.gpu import convolves, work_of
from runner.training.trainer import Trainer

log = logging.getLogger(__name__)

Mode = Literal["auto", "eager", "compiled"]
# Rough seconds that compiling saves on each call, and that it costs with an empty cache.
_SAVED_PER_ACT, _SAVED_PER_UPDATE, _COST = 50e-6, 1e-3, 4.0
_SAVED_PER_UNROLLED, _COST_PER_UNROLLED = 4e-4, 0.15  # more, for each step of a memory's sequences
_SAVED_PER_TENSOR_STEP = 300e-6
_WORK_PER_THREAD, _COMPILED_WORK_PER_THREAD = 2**28, 2**25  # parameters times rows
_LARGE_TENSOR = 2**17  # elements
_MOST_THREADS = 8
_EAGER = "Running eagerly, which is slower: %s."


def choose_threads(trainer: Trainer, mode: Mode) -> int:
    """Return how many threads this policy should have.

    On small networks, threads spend more time waiting for each other than they save.
    """
    if trainer.parts.engine.device.type != "cpu":
        return 1
    each = _COMPILED_WORK_PER_THREAD if _should_compile(trainer, mode) else _WORK_PER_THREAD
    work = work_of(trainer.policy, trainer.batch_rows)
    wanted = _MOST_THREADS if convolves(trainer.policy) else 1 + work // each
    return min(wanted, _MOST_THREADS, len(core_ids()))


def _should_compile(trainer: Trainer, mode: Mode) -> bool:
    acts, updates = trainer.planned_calls()
    unrolled = memory.length if (memory := trainer.policy._recurrence) else 0
    saved = acts * _SAVED_PER_ACT + updates * (_SAVED_PER_UPDATE + unrolled * _SAVED_PER_UNROLLED)
    saved += acts * _SAVED_PER_TENSOR_STEP * isinstance(trainer.parts.envs, TensorPool)
    return mode == "compiled" or (mode == "auto" and saved > _COST + unrolled * _COST_PER_UNROLLED)


def start_engine(trainer: Trainer, mode: Mode, on_fallback: Callable[[], None]) -> None:
    """Compile the trainer's graphs, if the mode asks for it or the run is long enough to gain.

    Under `auto`, a graph may yet fail on its first real batch. `on_fallback` is then called.
    """
    engine, threads = trainer.parts.engine, torch.get_num_threads()

    def fall_back(reason: str) -> None:
        log.warning(_EAGER, reason)
        torch.set_num_threads(threads)
        on_fallback()

    if not _should_compile(trainer, mode):
        return
    try:
        engine.compile(trainer.policy)
    except Exception as error:  # whatever it is, eager training may well succeed
        reason = error if isinstance(error, COMPILE_ERRORS) else f"compiling raised {error!r}"
        if mode == "compiled":
            raise UsageError(f"engine.mode=compiled: {reason}. Use engine.mode=eager.") from error
        log.warning(_EAGER, reason)
    if engine.is_native:
        engine.team.size = min(threads, len(core_ids()))
        # Torch's results depend on its threads, so it keeps them only if it has much to do.
        if not any(map(_leaves_much_to_torch, engine.compiled)):
            torch.set_num_threads(1)
    if mode == "auto" and ranks.size() == 1:  # ranks must all round alike
        engine.on_fallback = fall_back


def _leaves_much_to_torch(compiled: Compiled) -> bool:
    nodes = compiled.traced.program.nodes
    calls = (node for node in nodes if isinstance(node, TorchCall) and not node.is_draw)
    return any(view.size >= _LARGE_TENSOR for call in calls for view in writes(call))


def numerics(engine: Engine) -> dict[str, str]:
    """Return all that decides how numbers are rounded. A resume is exact only if none changes."""
    on_gpu = engine.device.type == "cuda"
    cpu = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    return {
        "engine": engine.mode,
        "device": torch.cuda.get_device_name(engine.device) if on_gpu else cpu,
        "thread count": str(torch.get_num_threads()),
        "torch version": str(torch.__version__),
        "numpy version": np.__version__,
        "gymnasium version": gymnasium.__version__,
        "compiler": toolchain() if engine.compiled and not on_gpu else "none",
    }
