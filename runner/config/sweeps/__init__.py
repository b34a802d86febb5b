"""Sweeps and tuning. Configs name these classes; every start imports this file, so it is light."""

from runner.config.sweeps.handover import SweepWatcher
from runner.config.sweeps.pruning import Pruner

__all__ = ["Pruner", "SweepWatcher"]
