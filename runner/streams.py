"""Random streams, all spawned from one root seed. Env workers use this, so it needs no torch."""

import random
from enum import IntEnum
from typing import Any

import numpy as np


class Stream(IntEnum):
    """The values enter the seeds, so they must never change."""

    GLOBAL = 0  # initial weights, dropout, and users' code that draws from global generators
    ENVS = 1
    EXPLORATION = 2
    SAMPLING = 3
    UPDATES = 4
    TEST_ENVS = 5
    TEST_GLOBAL = 6
    EVALUATION = 7
    RECORDING = 8
    RANKS = 9


def spawn_seed(root: int, stream: Stream, index: int = 0) -> int:
    """A 31-bit seed, since many envs hand theirs to a C int."""
    sequence = np.random.SeedSequence(root, spawn_key=(int(stream), index))
    return int(sequence.generate_state(1)[0] >> 1)


def seed_python_and_numpy(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)


def python_and_numpy_states() -> tuple[Any, Any]:
    """Of their global generators, in a form that a checkpoint holds."""
    version, words, gauss = random.getstate()
    return (version, np.array(words), gauss), np.random.get_state(legacy=False)


def restore_python_and_numpy(python: Any, numpy: Any) -> None:
    version, words, gauss = python
    random.setstate((version, tuple(words.tolist()), gauss))
    np.random.set_state(numpy)
