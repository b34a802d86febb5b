"""Advantages over a rollout."""

from collections.abc import Callable
from contextvars import ContextVar

import numpy as np

from runner.core.spaces import Array


def backward_sums(values: Array, decays: Array) -> Array:
    """Return each value plus its decay times the next such sum."""
    # The recurrence cannot be vectorised, and Python's floats are far quicker than NumPy's.
    total = 0.0
    backwards = zip(values[::-1].tolist(), decays[::-1].tolist(), strict=True)
    return np.array([total := value + decay * total for value, decay in backwards])[::-1]


# A compiled run puts its C++ twin here, which gives the same bits.
summing: ContextVar[Callable[[Array, Array], Array]] = ContextVar("summing", default=backward_sums)


def gae(rows: Array, value: Array, next_value: Array, gamma: float, lam: float) -> Array:
    """Return the generalised advantage estimates (Schulman et al., 2016) of rows in time order.

    A truncated episode is bootstrapped from its last observation; a terminated one is not.
    """
    delta = rows["reward"] + gamma * np.where(rows["terminated"], 0, next_value) - value
    decay = np.where(rows["terminated"] | rows["truncated"], 0, gamma * lam)
    return summing.get()(delta, decay)
