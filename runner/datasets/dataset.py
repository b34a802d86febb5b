"""A fixed set of transitions, in time order and with the env's own actions."""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from runner.core.memory import block_rows, blocks
from runner.core.spaces import Array, Space, leaves, pick
from runner.core.spaces.records import as_bytes, columns_of, row_type
from runner.replay.buffer import Buffer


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
        self.observation_space, self.action_space = observation_space, action_space
        self._hold(rows, row_type(observation_space, action_space), 1)
        self._check_rows(rows, len(rows))
        self._added[0] = len(rows)
        self.rows = rows  # free to change, since no checkpoint holds a dataset
        self.name, self.env = name, env
        self._seams = np.union1d(np.asarray(seams, np.int64), [len(rows) - 1])

    @classmethod
    def join(cls, parts: Sequence["Dataset"]) -> "Dataset":
        """Return the parts as one dataset, in order.

        No episode runs from one part into the next.
        """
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

    def ends(self) -> Array:
        """Return, for each row, whether it is the last that the data has of its episode."""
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

    def _save_layout(self, file: Any) -> None:
        file.attrs["env"], file["seams"] = json.dumps(self.env), self._seams

    def _refuse_to_grow(self, *_: Any, **__: Any) -> None:
        raise TypeError(
            "a dataset's size is fixed; copy it into a Buffer with buffer.extend(0, data.rows)"
        )

    add = extend = clear = _refuse_to_grow
