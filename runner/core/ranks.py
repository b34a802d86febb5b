"""One learner in several processes, under torchrun. Alone, each of these does nothing."""

import atexit
import datetime
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")

# The others wait while rank 0 tests. A rank that dies is noticed at once, by its socket.
_PATIENCE = datetime.timedelta(days=1)
_graphs: "weakref.WeakSet[torch.cuda.CUDAGraph]" = weakref.WeakSet()


def size() -> int:
    """Return the number of ranks, which is 1 without torchrun."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    """Return this process's rank."""
    return dist.get_rank() if size() > 1 else 0


def join() -> None:
    """Join the group that torchrun's variables describe, once for the life of the process."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ and size() == 1:
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        dist.init_process_group(backend, timeout=_PATIENCE)
        atexit.register(_leave)


def release_before_leaving(graph: "torch.cuda.CUDAGraph") -> None:
    """Have a CUDA graph released before the group is, if it still exists then."""
    _graphs.add(graph)


def _leave() -> None:
    # NCCL waits for each graph that has captured one of its calls: pytorch/pytorch#115388.
    for graph in list(_graphs):
        graph.reset()
    if dist.is_initialized():
        dist.destroy_process_group()


def local_gpu() -> int:
    """Return the index of this rank's GPU."""
    return int(os.environ.get("LOCAL_RANK", 0)) if size() > 1 else 0


_alone = False


@contextmanager
def alone() -> Iterator[None]:
    """Turn averaging off inside the block, so that one rank can try a step by itself."""
    global _alone
    before, _alone = _alone, True
    try:
        yield
    finally:
        _alone = before


def _average(tensor: Tensor) -> None:
    if not _alone:
        dist.all_reduce(tensor)
        tensor.div_(size())


# As an operation of its own, it is one call that the engine can record and replay.
_OPERATIONS = torch.library.Library("runner", "FRAGMENT")
_OPERATIONS.define("average_(Tensor(a!) tensor) -> ()")
_OPERATIONS.impl("average_", _average, "CompositeExplicitAutograd")


def average_(tensor: Tensor) -> Tensor:
    """Average a tensor over the ranks, in place."""
    if size() > 1:
        torch.ops.runner.average_(tensor)
    return tensor


def gather(value: T) -> list[T]:
    """Return each rank's value, in their order."""
    values: list[Any] = [value] * size()
    if size() > 1:
        dist.all_gather_object(values, value)
    return values


def largest(*numbers: int) -> list[int]:
    """Return the maximum of each number over the ranks. It is cheap enough for every collect."""
    # One rank may pass a bool where another passes an int, and their sizes must agree.
    tensor = torch.tensor(numbers, dtype=torch.int64, device="cpu")
    if size() > 1:
        dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return tensor.tolist()
