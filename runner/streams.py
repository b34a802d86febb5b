"""Seeds for independent random streams, all spawned from one root seed."""

from enum import IntEnum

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
