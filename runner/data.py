"""The public names of `replay` and `datasets`: buffers, their samples, and dataset files."""

from runner.datasets.dataset import Dataset
from runner.datasets.reading import load
from runner.datasets.saved_buffers import restore
from runner.replay.buffer import Buffer, Sample
from runner.replay.hindsight import HindsightBuffer
from runner.replay.prioritized import PrioritizedBuffer
from runner.replay.samplers import Sampler

__all__ = [
    "Buffer",
    "Dataset",
    "HindsightBuffer",
    "PrioritizedBuffer",
    "Sample",
    "Sampler",
    "load",
    "restore",
]
