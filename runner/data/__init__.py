"""Storage, sampling, returns and dataset files."""

from runner.data.buffer import Buffer, Sample
from runner.data.dataset import Dataset
from runner.data.datasets import load
from runner.data.prioritized import PrioritizedBuffer
from runner.data.saving import restore

__all__ = ["Buffer", "Dataset", "PrioritizedBuffer", "Sample", "load", "restore"]
