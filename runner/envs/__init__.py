"""Making envs, stepping several of them, and restoring them mid-episode."""

from runner.envs.episode import Episode
from runner.envs.pools.base import SyncPool
from runner.envs.pools.native import NativePool
from runner.envs.pools.processes import AsyncPool, SubprocessPool
from runner.envs.wrappers.shipped import DoomScreen, LifeLoss, ScaleReward, time_limit

__all__ = ["AsyncPool", "Episode", "NativePool", "SubprocessPool", "SyncPool"]
__all__ += ["DoomScreen", "LifeLoss", "ScaleReward", "time_limit"]  # the wrappers in conf/
