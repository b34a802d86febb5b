"""Drawing exact numbers of steps or episodes from a pool of envs."""

from runner.collect.collector import Collector
from runner.collect.steps import Step, Summary, summarise

__all__ = ["Collector", "Step", "Summary", "summarise"]
