"""Random streams, all spawned from one root seed. Env workers use this, so it needs no torch."""

import random
from enum import IntEnum
from typing import Any

import numpy as np

from runner.core import generators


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
    COMMANDS = 10  # an env's own generator, until its first reset
    REWARD_WEIGHTS = 11
    REWARD_UPDATES = 12  # the root of a learned reward's own sampling and updates
    GROUPS = 13  # the root of each further learner of a game
    OPPONENTS = 14


def spawn_seed(root: int, stream: Stream, index: int = 0) -> int:
    """Return a 31-bit seed, since many envs hand theirs to a C int."""
    sequence = np.random.SeedSequence(root, spawn_key=(int(stream), index))
    return int(sequence.generate_state(1)[0] >> 1)


def seed_python_and_numpy(seed: int) -> None:
    """Seed the global generators of Python and NumPy."""
    random.seed(seed)
    np.random.seed(seed)


def python_and_numpy_states() -> tuple[Any, Any]:
    """Return the states of their global generators, in a form that a checkpoint holds."""
    return generators.state_of(random), np.random.get_state(legacy=False)


def restore_python_and_numpy(python: Any, numpy: Any) -> None:
    """Put back what `python_and_numpy_states` returned."""
    generators.set_state(random, python)
    np.random.set_state(numpy)
