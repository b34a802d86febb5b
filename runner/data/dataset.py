"""A fixed set of transitions, in time order and with the env's own actions."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from runner.data.buffer import Buffer
from runner.data.memory import block_rows, blocks
from runner.spaces import Array, Space, leaves, pick
from runner.spaces.records import as_bytes


class Dataset(Buffer):
    """A buffer over `rows`, which it does not copy.

    `seams` are the rows after which the data goes on elsewhere, though no flag says so. `env` has
    the `env` and `wrapper` sections of a config that makes the env, where that is known.
    """

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        rows: Array,
        *,
        seams: ArrayLike = (),
        name: str = "the dataset",
        env: dict[str, Any] | None = None,
    ) -> None:
        if not len(rows):
            raise ValueError("a dataset needs at least one row")
        self._hold(observation_space, action_space, rows, 1)
        self._check_rows(rows, len(rows))
        self._added = [len(rows)]
        self.rows = rows  # free to change, since no checkpoint holds a dataset
        self.name, self.env = name, env
        self._seams = np.union1d(np.asarray(seams, np.int64), [len(rows) - 1])

    @classmethod
    def join(cls, parts: Sequence["Dataset"]) -> "Dataset":
        """One after the other. No episode runs from one part into the next."""
        spaces = parts[0].observation_space, parts[0].action_space
        if any((part.observation_space, part.action_space) != spaces for part in parts):
            raise ValueError("only datasets with the same spaces can be joined")
        rows = np.concatenate([as_bytes(part.rows) for part in parts]).view(parts[0].row_type)
        starts = np.cumsum([0, *map(len, parts[:-1])])
        seams = np.concatenate([p._seams + start for p, start in zip(parts, starts, strict=True)])
        same_env = all(part.env == parts[0].env for part in parts)
        return cls(*spaces, rows, seams=seams, env=parts[0].env if same_env else None)

    @cached_property
    def fingerprint(self) -> str:
        """Of the transitions as they are when it is first asked for, whatever file held them."""
        digest = xxhash.xxh3_128()
        for block in blocks(len(self), block_rows(self.rows)):
            for column in columns_of(self.rows[block]).values():
                digest.update(column.tobytes())
        return digest.hexdigest()

    @cached_property
    def _breaks(self) -> Array:
        """Where a row does not lead to the next, as in a file that was shuffled or filtered."""
        breaks = np.zeros(len(self), bool)
        breaks[self._seams] = True
        for path, _ in leaves(self.observation_space):
            reached, left = pick(self.rows["next_obs"], path)[:-1], pick(self.rows["obs"], path)[1:]
            for block in blocks(len(left), block_rows(self.rows)):
                breaks[block] |= (reached[block] != left[block]).any(tuple(range(1, left.ndim)))
        return breaks

    def _ends_episode(self, indices: Array) -> Array:
        ends: Array = super()._ends_episode(indices) | self._breaks[indices]
        return ends

    def ends(self) -> Array:
        """For each row, whether it is the last that the data has of its episode."""
        ends: Array = self._terminated | self._truncated | self._breaks
        return ends

    def unfinished(self) -> Array:
        lasts = np.flatnonzero(self.ends())
        cut = ~(self._terminated[lasts] | self._truncated[lasts])
        return np.flatnonzero(np.repeat(cut, np.diff(lasts, prepend=-1)))

    def set(self, indices: ArrayLike, rows: Array) -> None:
        super().set(indices, rows)
        vars(self).pop("_breaks", None)
        vars(self).pop("fingerprint", None)

    def add(
        self, env_ids: Sequence[int], rows: Array, extras: Mapping[str, ArrayLike] | None = None
    ) -> None:
        raise TypeError(_FIXED)

    def extend(self, env_id: int, rows: Array) -> None:
        raise TypeError(_FIXED)

    def clear(self) -> None:
        raise TypeError(_FIXED)


_FIXED = "a dataset's size is fixed; copy its rows into a Buffer with buffer.extend(0, data.rows)"


def columns_of(records: Array, path: str = "") -> dict[str, Array]:
    """Views of the plain arrays within, by names such as obs/goal."""
    if records.dtype.names is None:
        return {path: records}
    parts = (columns_of(records[key], f"{path}/{key}".lstrip("/")) for key in records.dtype.names)
    return {name: column for part in parts for name, column in part.items()}
