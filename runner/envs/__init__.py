"""Making envs, stepping several of them, and restoring them mid-episode."""

from runner.envs.episode import Episode
from runner.envs.pool import SyncPool

__all__ = ["Episode", "SyncPool"]
