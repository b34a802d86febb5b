"""How many of a policy's continuous actions lie at their bounds."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from runner.core.spaces import Array, Space

_MARGIN = 0.005  # of the range, since a tanh never quite arrives
_UNBOUNDED, _BATCH = 1e30, 256


class Saturation:
    """Counts the bounded entries of a Box's actions. They are kept, and looked at in batches."""

    def __init__(self, space: spaces.Box, actions: Array) -> None:
        """`actions` is where the next action of each env will lie."""
        self._actions, self._counted = actions, _bounded(space)
        low, high = (bound[self._counted].astype(np.float64) for bound in (space.low, space.high))
        self._low, self._high = low + _MARGIN * (high - low), high - _MARGIN * (high - low)
        self._kept: list[bytes] = []
        self._at_bounds = self._total = 0

    @classmethod
    def of(cls, space: Space, actions: Array) -> "Saturation | None":
        """Return one for these actions, or None if they have no bounds to reach."""
        has_bounds = isinstance(space, spaces.Box) and _bounded(space).any()
        return cls(space, actions) if has_bounds else None  # type: ignore[arg-type]

    def add(self, env_ids: Sequence[int]) -> None:
        """Keep these envs' latest actions."""
        everyone = len(env_ids) == len(self._actions)
        self._kept.append((self._actions if everyone else self._actions[list(env_ids)]).tobytes())
        if len(self._kept) >= _BATCH:
            self.counts()

    def counts(self) -> tuple[int, int]:
        """Return how many entries were at a bound, and how many there were."""
        kept, self._kept = np.frombuffer(b"".join(self._kept), self._actions.dtype), []
        self.count(kept)
        return self._at_bounds, self._total

    def count(self, actions: Array) -> None:
        """Add any number of actions to the counts."""
        values = actions.reshape(-1, self._counted.size)[:, self._counted.ravel()]
        self._at_bounds += int(np.count_nonzero((values <= self._low) | (values >= self._high)))
        self._total += values.size

    def start_from(self, at_bounds: int, total: int) -> None:
        """Set the counts."""
        self._kept, self._at_bounds, self._total = [], at_bounds, total


def _bounded(space: spaces.Box) -> Array:
    low, high = space.low.astype(np.float64), space.high.astype(np.float64)
    return np.asarray((low > -_UNBOUNDED) & (high < _UNBOUNDED) & (low < high))
