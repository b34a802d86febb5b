"""Storage, sampling, returns and dataset files."""

from runner.data.buffer import Buffer, Sample
from runner.data.datasets import load
from runner.data.prioritized import PrioritizedBuffer

__all__ = ["Buffer", "PrioritizedBuffer", "Sample", "load"]
