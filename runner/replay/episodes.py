"""Finding the ends of any row's episode, without walking along it."""

import numpy as np

from runner.core.spaces import Array
from runner.replay.rings import Rings


def rows_since(rings: Rings, counts: Array) -> tuple[Array, Array]:
    """Return the env and the serial of each stored row that came after so many of its env's."""
    added = np.asarray(rings._added)
    news = np.minimum(added - counts, rings._capacity)
    env_ids = np.arange(rings.num_envs).repeat(news)
    return env_ids, np.arange(len(env_ids)) + (added - news.cumsum())[env_ids]


class EpisodeIndex:
    """A sorted list of the rows that end an episode, which keeps up with its rings.

    It follows from the rows' flags alone, so no checkpoint holds it.
    """

    def __init__(self, rings: Rings) -> None:
        self._rings = rings
        self._stride = 2**62 // rings.num_envs  # a row's key is env * stride + serial
        self._start_over()

    def _start_over(self) -> None:
        self._edition, self._seen = self._rings._edition, np.zeros(self._rings.num_envs, np.int64)
        self._ends = np.array([-1, 2**62])  # so that each key has an entry on either side

    def _catch_up(self) -> None:
        rings = self._rings
        if self._edition is not rings._edition or len(self._ends) > 2 * len(rings.rows) + 2:
            self._start_over()  # flags have changed, or most entries are of overwritten rows
        if self._seen.tobytes() == rings._added.tobytes():
            return
        env_ids, serials = rows_since(rings, self._seen)
        self._seen[:] = rings._added
        if (ends := rings._ends_episode(rings._place(env_ids, serials))).any():
            keys = env_ids[ends] * self._stride + serials[ends]
            self._ends = np.insert(self._ends, self._ends.searchsorted(keys), keys)

    def around(self, indices: Array) -> tuple[Array, Array]:
        """Return how many stored rows of its episode come before each row, and how many after."""
        self._catch_up()
        capacity = self._rings._capacity
        env_ids = indices // capacity
        newest = self._seen[env_ids] - 1
        newer = (newest - indices) % capacity
        older = np.minimum(newest, capacity - 1) - newer
        keys = env_ids * self._stride + newest - newer
        own = self._ends.searchsorted(keys)
        before, after = keys - self._ends[own - 1] - 1, self._ends[own] - keys
        return np.minimum(before, older), np.minimum(after, newer)
