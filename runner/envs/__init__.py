"""Making envs, stepping several of them, and restoring them mid-episode."""

from runner.envs.pool import SyncPool
from runner.envs.slot import Episode

__all__ = ["Episode", "SyncPool"]
