"""Making envs, stepping several of them, and restoring them mid-episode."""

import importlib
from typing import TYPE_CHECKING, Any

from runner.envs.episode import Episode
from runner.envs.pools.base import SyncPool
from runner.envs.pools.native import NativePool
from runner.envs.pools.processes import AsyncPool, SubprocessPool
from runner.envs.wrappers.shipped import DoomScreen, LifeLoss, ScaleReward, time_limit

if TYPE_CHECKING:
    from runner.envs.pools.tensor import TensorPool
    from runner.envs.tensor.base import TensorEnv

__all__ = ["AsyncPool", "Episode", "NativePool", "SubprocessPool", "SyncPool"]
__all__ += ["TensorEnv", "TensorPool"]
__all__ += ["DoomScreen", "LifeLoss", "ScaleReward", "time_limit"]  # the wrappers in conf/

# These need torch, which an env worker does without.
_LAZY = {"TensorEnv": "runner.envs.tensor.base", "TensorPool": "runner.envs.pools.tensor"}


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(importlib.import_module(_LAZY[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
