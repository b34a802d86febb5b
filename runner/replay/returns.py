"""Advantages over a rollout."""

import numpy as np

from runner.core.spaces import Array


def gae(rows: Array, value: Array, next_value: Array, gamma: float, lam: float) -> Array:
    """Return the generalised advantage estimates (Schulman et al., 2016) of rows in time order.

    A truncated episode is bootstrapped from its last observation; a terminated one is not.
    """
    delta = rows["reward"] + gamma * np.where(rows["terminated"], 0, next_value) - value
    decay = np.where(rows["terminated"] | rows["truncated"], 0, gamma * lam)
    # The recurrence cannot be vectorised, and Python's floats are far quicker than NumPy's.
    total = 0.0
    backwards = zip(delta[::-1].tolist(), decay[::-1].tolist(), strict=True)
    return np.array([total := error + factor * total for error, factor in backwards])[::-1]
