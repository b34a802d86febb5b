"""A store that grows, for rollouts and recordings, which must never overwrite a row."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from runner.core.spaces import Array
from runner.core.spaces.records import as_bytes


class Trajectories:
    """Keeps every row that is added, and grows as it must."""

    def __init__(self, rows: np.dtype[Any], expected: int = 1024) -> None:
        self._row_type = rows
        self._bytes = as_bytes(np.zeros(expected, rows))
        self._env_ids: list[int] = []

    def __len__(self) -> int:
        return len(self._env_ids)

    def clear(self) -> None:
        self._env_ids.clear()

    def add(self, env_ids: Sequence[int], rows: Array) -> None:
        start = len(self._env_ids)
        self._env_ids += env_ids
        end = len(self._env_ids)
        if end > len(self._bytes):
            self._bytes = np.resize(self._bytes, 2 * end)
        self._bytes[start:end] = rows.view(self._bytes.dtype)

    def truncate(self, env_id: int) -> None:
        """End the env's open episode at its newest row."""
        for index in np.flatnonzero(np.array(self._env_ids) == env_id)[-1:]:
            newest = self._bytes.view(self._row_type)[index]
            newest["truncated"] |= not newest["terminated"]

    def by_env(self) -> Array:
        """Return a copy of the rows, env by env.

        Each env's last row counts as the end of an episode.
        """
        env_ids = np.array(self._env_ids)
        order = env_ids.argsort(kind="stable")
        rows: Array = self._bytes[order].view(self._row_type)
        last = np.diff(env_ids[order], append=-1) != 0
        rows["truncated"] |= last & ~rows["terminated"]
        return rows
