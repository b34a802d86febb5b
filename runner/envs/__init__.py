"""Making envs, stepping several of them, and restoring them mid-episode."""

from runner.envs.episode import Episode
from runner.envs.native import NativePool
from runner.envs.pool import SyncPool
from runner.envs.processes import AsyncPool, SubprocessPool
from runner.envs.wrappers import DoomScreen, LifeLoss, ScaleReward, time_limit

__all__ = [
    "AsyncPool",
    "DoomScreen",
    "Episode",
    "LifeLoss",
    "NativePool",
    "ScaleReward",
    "SubprocessPool",
    "SyncPool",
    "time_limit",
]
