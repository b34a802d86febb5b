"""The parts that policies are made of."""

from runner.nets.layers import Network
from runner.nets.optimizers import Optimizer
from runner.nets.rate import Rate
from runner.nets.target import Target

__all__ = ["Network", "Optimizer", "Rate", "Target"]
