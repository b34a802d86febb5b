"""Rows of one number each, for the tests of buffers."""

import numpy as np
from gymnasium import spaces
from hypothesis import strategies as st

from runner.core.spaces.records import row_type

SPACES = spaces.Box(-np.inf, np.inf, ()), spaces.Discrete(2)


ROW = row_type(*SPACES)


def row(reward, terminated=False, truncated=False, name=0):
    return np.array([(name, 0, reward, terminated, truncated, name + 0.5)], ROW)


ENDINGS = st.sampled_from([(False, False)] * 3 + [(True, False), (False, True), (True, True)])
