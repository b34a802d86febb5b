"""What the configs of sweeps name as a `_target_`. Every start imports this, so it is light."""

from runner.config.sweeps.pruning import Pruner
from runner.config.sweeps.watcher import SweepWatcher

__all__ = ["Pruner", "SweepWatcher"]
