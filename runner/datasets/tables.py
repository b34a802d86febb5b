"""A table with a row per step, and what its empty cells and whole numbers mean."""

import dataclasses
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from runner.core.spaces import Array
from runner.datasets.array_files import ArrayFile
from runner.datasets.columns import Column, whole
from runner.datasets.limits import MOST_CHOICES, DataError


class Table(ArrayFile):
    """A file whose columns are read whole, with NaN for an empty cell."""

    typed = True  # whether the file tells floats from whole numbers

    def __init__(self, path: Path, names: Iterable[str]) -> None:
        super().__init__(path, names)
        self.were_whole: set[str] = set()  # columns that are floats only for their empty cells
        self._values: dict[str, Array] = {}

    @abstractmethod
    def _read(self, name: str) -> Array:
        """Return a column's numbers."""

    def values(self, name: str) -> Array:
        """Return a column's numbers, which are read once."""
        if name not in self._values:
            self._values[name] = self._read(name)
        return self._values[name]

    def column(self, name: str) -> Column:
        return dataclasses.replace(Column.of(name, self.values(name)), where=self.where)

    def numbers(self, name: str, dtype: DTypeLike | None = None) -> Array:
        return whole(self.column(name), dtype)

    def missing(self, name: str, rows: Array) -> DataError:
        """Return the error for a column whose cells are empty in these rows."""
        more = f", nor in {rows.sum() - 1:,} more" if rows.sum() > 1 else ""
        return DataError(
            f"{name} has no number in {self.where(int(rows.argmax()))}{more}. Fill it in, or "
            "delete that episode, or the row if it is no step."
        )

    def settle(self, roles: Mapping[str, Sequence[str]]) -> Array:
        """Fill the empty cells that have a meaning, and refuse any other.

        Return which rows hold only an observation, as a log has after an episode's last step.
        """
        used = {
            role: [name for each in names for name in self.within(each)]
            for role, names in roles.items()
            if role not in ("episode", "step", "time")
        }
        finals = np.all([_empty(self.values(name)).all(1) for name in used["action"]], 0)
        finals &= not used.get("next_obs")
        for name in used.get("reward", ()):
            finals &= ~np.nan_to_num(_flat(self.values(name))).any(1)
        for role in used.keys() - {"obs", "next_obs"} if finals.any() else ():
            for name in used[role]:
                self._fill(name, finals, np.zeros_like(self.values(name)))
        # Nothing is learned from what follows a terminal state, so logs often leave it out.
        terminal = np.zeros(len(finals), bool)
        for name in used.get("terminated") or used.get("done") or ():
            terminal |= (_flat(self.values(name)) == 1).any(1)
        for name in used.get("truncated", ()) if not used.get("terminated") else ():
            terminal &= ~(_flat(self.values(name)) == 1).any(1)
        for name, own in zip(used.get("next_obs", ()), used["obs"], strict=False):
            if self.values(name).shape == self.values(own).shape:
                self._fill(name, terminal, self.values(own))
        for name in (name for names in used.values() for name in names):
            if (empty := _empty(self.values(name)).any(1)).any():
                if name in used.get("reward", ()) and np.asarray(empty)[0]:
                    raise DataError(
                        f"{name} has no number in {self.where(0)}. A row's reward is the one that "
                        "followed its action. If yours is logged a row later, move the column up "
                        "by one. Otherwise fill it in."
                    )
                raise self.missing(name, np.asarray(empty))
            if (endless := np.isinf(_flat(self.values(name))).any(1)).any():
                where = self.where(int(endless.argmax()))
                raise DataError(f"{name} has inf in {where}. Write a finite number there.")
        self._tell_discrete(used["action"])
        result: Array = finals
        return result

    def _fill(self, name: str, rows: Array, source: Array) -> None:
        if (rows := rows & _empty(self.values(name)).all(1)).any():
            self._values[name] = self.values(name).copy()
            self._values[name][rows] = source[rows]

    def _tell_discrete(self, actions: Sequence[str]) -> None:
        if self.typed and not self.were_whole.issuperset(actions):
            return
        columns = [self.values(name) for name in actions]
        if all((abs(each) < MOST_CHOICES / 2).all() and not (each % 1).any() for each in columns):
            self._values |= {name: self.values(name).astype(np.int64) for name in actions}


def _flat(values: Array) -> Array:
    return values.reshape(len(values), int(np.prod(values.shape[1:])))


def _empty(values: Array) -> Array:
    empty: Array = np.isnan(_flat(values))
    return empty
