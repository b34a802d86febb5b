"""Storage, sampling, returns and dataset files."""

from runner.data.buffer import Buffer, Sample
from runner.data.datasets import load

__all__ = ["Buffer", "Sample", "load"]
