"""Where a buffer's rows lie: a ring for each env, and the episodes within it."""

from array import array as whole_numbers
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from runner.core.dirty_rows import with_write_count
from runner.core.memory import fill_from, pieces
from runner.core.spaces import Array
from runner.core.spaces.records import as_bytes


class _Fill(NamedTuple):
    """For each ring, its rows, those stored up to its end, and the empty places before it."""

    sizes: Array
    ends: Array
    gaps: Array
    total: int


class Rings:
    """The rows of a buffer, as one ring for each env.

    An index is a place in `rows`. It names the same transition until that is overwritten.
    """

    def __init__(self, rows: Array, num_envs: int) -> None:
        self._rows, self.rows, self.num_envs = rows, rows.view(), num_envs
        # Checkpoints must learn of each change: from `_added`, or else from a new `_edition`.
        self.rows.flags.writeable = False
        self._edition = object()
        self._bytes = as_bytes(rows)
        self._terminated, self._truncated = rows["terminated"], rows["truncated"]
        self._capacity = len(rows) // num_envs
        # C++ shares it, so it is only changed in place. NumPy's elements would be slow to read.
        self._added = whole_numbers("q", [0] * num_envs)
        self._last_fill: tuple[bytes, _Fill] | None = None  # with the `_added` that it is for

    def _set_added(self, counts: list[int]) -> None:
        memoryview(self._added)[:] = memoryview(whole_numbers("q", counts))

    def __len__(self) -> int:
        return self._fill().total

    def _fill(self) -> _Fill:
        """Return how full the rings are. Many draws between two steps share one answer."""
        added = self._added.tobytes()
        if self._last_fill is None or added != self._last_fill[0]:
            sizes = np.minimum(np.frombuffer(added, np.int64), self._capacity)
            ends = sizes.cumsum()
            gaps = np.arange(self.num_envs) * self._capacity - (ends - sizes)
            self._last_fill = added, _Fill(sizes, ends, gaps, int(ends[-1]))
        return self._last_fill[1]

    def _sizes(self) -> list[int]:
        sizes: list[int] = self._fill().sizes.tolist()
        return sizes

    def _place(self, env_id: int | Array, serial: Any) -> Any:
        """The index of the env's row with this number, counted from its first ever."""
        return env_id * self._capacity + serial % self._capacity

    def checked(self, indices: ArrayLike) -> Array:
        """Return the indices as an array, refused unless each names a stored row."""
        array = np.asarray(indices)
        if array.size and array.dtype.kind not in "iu":
            raise IndexError(f"indices must be whole numbers, not {array.dtype}")
        array = array.astype(np.int64)
        env_ids, places = np.divmod(array, self._capacity)
        sizes = self._fill().sizes.take(env_ids, mode="clip")
        empty = (array < 0) | (array >= len(self.rows)) | (places >= sizes)
        if empty.any():
            raise IndexError(f"the buffer has no row at index {array[empty][0]}")
        return array

    @property
    def _breaks(self) -> Array | None:
        """Flags the rows that do not lead to the next, though their episode has not ended."""
        return None

    def _ends_episode(self, indices: Array) -> Array:
        ends: Array = self._terminated[indices] | self._truncated[indices]
        return ends if self._breaks is None else ends | self._breaks[indices]

    def _window(self, indices: Array, length: int) -> tuple[Array, Array]:
        """[length, rows]: the places from each row on, and which of them are in its episode."""
        capacity, steps = self._capacity, np.arange(length)[:, None]
        env_ids = indices // capacity
        starts = env_ids * capacity
        # Rings are a whole number of capacities apart, so the start drops out of the remainder.
        later = (np.asarray(self._added)[env_ids] - 1 - indices) % capacity
        window = starts + (indices + steps) % capacity
        inside = steps <= later
        ends = self._ends_episode(window[:-1])
        for step in range(1, length):
            inside[step] &= inside[step - 1] > ends[step - 1]
        return window, inside

    def indices(self) -> Array:
        """Return the stored rows, env by env, and oldest first."""
        spans = enumerate(zip(self._added, self._sizes(), strict=True))
        return np.concatenate(
            [self._place(env_id, np.arange(added - size, added)) for env_id, (added, size) in spans]
        )

    def next(self, indices: ArrayLike) -> Array:
        """Return each row's successor in its episode, or the row itself if none is stored."""
        rows = self.checked(indices)
        window, inside = self._window(rows.ravel(), 2)
        neighbours: Array = np.where(inside[1], window[1], window[0]).reshape(rows.shape)
        return neighbours

    def previous(self, indices: ArrayLike) -> Array:
        """Return each row's predecessor in its episode, or the row itself if none is stored."""
        rows, capacity = self.checked(indices), self._capacity
        env_ids, places = np.divmod(rows, capacity)
        oldest = (np.asarray(self._added)[env_ids] - self._fill().sizes[env_ids]) % capacity
        before = env_ids * capacity + (places - 1) % capacity
        first: Array = (places == oldest) | self._ends_episode(before)
        return np.where(first, rows, before)

    def shifted(self, indices: Array, steps: Array) -> Array:
        """Return the rows that many places on in their rings, the oldest after the newest."""
        env_ids, places = np.divmod(indices, self._capacity)
        moved: Array = indices - places + (places + steps) % self._fill().sizes[env_ids]
        return moved

    def unfinished(self) -> Array:
        """Return the rows of the episodes that have not ended, env by env, and oldest first."""
        return np.concatenate([self._open_episode(env_id) for env_id in range(self.num_envs)])

    def _open_episode(self, env_id: int) -> Array:
        added, span = self._added[env_id], 256
        size = min(added, self._capacity)
        while True:
            recent: Array = self._place(env_id, np.arange(added - min(span, size), added))
            ends = np.flatnonzero(self._ends_episode(recent))
            if len(ends) or span >= size:
                return recent[ends[-1] + 1 :] if len(ends) else recent
            span *= 8

    def truncate(self, env_id: int) -> None:
        """End the env's open episode at its newest row."""
        if added := self._added[env_id]:
            newest = self._place(env_id, added - 1)
            self._truncated[newest] |= not self._terminated[newest]
            self._edition = object()

    def _filled(self, column: Array) -> list[list[Array]]:
        """For a state_dict: the parts in use of an array that has an entry for each place."""
        sizes = enumerate(self._sizes())
        return [pieces(column[env_id * self._capacity :][:size]) for env_id, size in sizes]

    def _written(self) -> list[list[Array]]:
        """`_filled` for the rows, with how many writes each piece has had."""
        rings = self._filled(self.rows)
        for env_id, ring in enumerate(rings):
            (laps, cursor), start = divmod(self._added[env_id], self._capacity), 0
            for number, piece in enumerate(ring):
                count = laps * len(piece) + min(max(cursor - start, 0), len(piece))
                ring[number] = with_write_count(piece, (self._edition, env_id, start), count)
                start += len(piece)
        return rings

    def _refill(self, column: Array, saved: list[list[Any]]) -> None:
        for env_id, ring in enumerate(saved):
            fill_from(column[env_id * self._capacity :][: self._capacity], ring)
