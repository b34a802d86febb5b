"""The arrays of a file, read piece by piece and checked on their way into rows."""

import itertools
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from runner.core.memory import block_rows, blocks
from runner.core.spaces import Array
from runner.core.spaces.records import columns_of
from runner.datasets.limits import MOST_IN_ROW, DataError, check_row, listed

_FETCH_BYTES = 1 << 19  # at least, since each call to h5py has a fixed cost
_MOST_SKIPPED = 16  # rows that are read in vain, to spare a call
DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)


@dataclass
class Column:
    """One array of a file, with a row per step. `fetch` reads some of its rows."""

    name: str  # as the file has it
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fetch: Callable[[slice], Array]
    chunk: int = 1  # rows that are compressed together
    reach: float = 0.0  # the largest size among the floats that `fill` has copied
    where: Callable[[int], str] = "row {}".format  # a row's place, for a message

    def __post_init__(self) -> None:
        if self.dtype.kind not in "biuf":
            raise DataError(
                f"{self.name} holds {self.dtype} and not numbers. Objects are never unpickled: "
                "save it as a numeric array."
            )
        if not self.shape:
            raise DataError(f"{self.name} is one number, and not an array with a row per step.")
        if self.shape[0] < 0:
            raise DataError(f"{self.name} declares {self.shape[0]} rows.")
        check_row(self.name, self.shape[1:])

    @property
    def row_bytes(self) -> int:
        return max(1, math.prod(self.shape[1:]) * self.dtype.itemsize)

    @classmethod
    def of(cls, name: str, values: Any) -> "Column":
        """Return the column of an array that is in memory."""
        array = np.asarray(values)
        return cls(name, array.shape, array.dtype, array.__getitem__)


# One of a row's fields: its columns by their paths within it, such as "goal", or just "".
Field: TypeAlias = dict[str, Column]


def gathered(column: Column, places: Array) -> Column:
    """Return the column whose row i is `column[places[i]]`. With two axes, that is a stack."""

    def fetch(rows: slice) -> Array:
        needed, back = np.unique(places[rows], return_inverse=True)
        runs = np.split(needed, np.flatnonzero(np.diff(needed) > _MOST_SKIPPED) + 1)
        parts = [column.fetch(slice(int(run[0]), int(run[-1]) + 1))[run - run[0]] for run in runs]
        return np.concatenate(parts)[back.reshape(places[rows].shape)]

    return Column(column.name, (*places.shape, *column.shape[1:]), column.dtype, fetch)


def side_by_side(columns: Sequence[Column], dtype: np.dtype[Any]) -> Column:
    """Return one column whose rows are vectors, with each column's numbers in turn."""
    length = common_length({str(n): {"": column} for n, column in enumerate(columns)})
    widths = [math.prod(column.shape[1:]) for column in columns]

    def fetch(rows: slice) -> Array:
        count, parts = rows.stop - rows.start, zip(columns, widths, strict=True)
        return np.hstack([column.fetch(rows).reshape(count, width) for column, width in parts])

    name = f"[{listed((column.name for column in columns), 4)}]"
    # Each fetch costs a call for every column, however few its rows.
    chunk = max(min(256, 1 + MOST_IN_ROW // (1 + sum(widths))), *(each.chunk for each in columns))
    return Column(name, (length, sum(widths)), dtype, fetch, chunk, where=columns[0].where)


def whole(column: Column, dtype: DTypeLike | None = None) -> Array:
    """Return a column that has one number in each row, checked as `fill` checks it."""
    if math.prod(column.shape[1:]) != 1:
        raise DataError(f"each row of {column.name} has the shape {column.shape[1:]}, and not ().")
    values = np.zeros(column.shape[0], dtype or column.dtype.newbyteorder("="))
    with np.errstate(all="ignore"):
        for _ in _copy(column, values, [slice(0, len(values))], block_rows(values)):
            pass
    return values


def common_length(fields: Mapping[str, Field]) -> int:
    """Return the number of rows, and refuse columns that differ in it."""
    first, *others = (column for each in fields.values() for column in each.values())
    for other in others:
        if other.shape[0] != first.shape[0]:
            raise DataError(
                f"{other.name} has {other.shape[0]:,} rows, and {first.name} {first.shape[0]:,}."
            )
    return first.shape[0]


def check_shapes(fields: Mapping[str, Field], row_type: np.dtype[Any], cure: str = "") -> None:
    """Refuse columns that do not fit the row type. Axes of length 1 make no difference."""
    for key, field in fields.items():
        targets = columns_of(np.zeros(0, row_type)[key])
        if set(field) != set(targets):
            have = listed(column.name for column in field.values())
            need = listed(f"{key}/{path}".rstrip("/") for path in targets)
            raise DataError(f"it has {have}, where {need} should be. {cure}".strip())
        for path, column in field.items():
            have_shape, need_shape = column.shape[1:], targets[path].shape[1:]
            if [n for n in have_shape if n != 1] != [n for n in need_shape if n != 1]:
                raise DataError(
                    f"each row of {column.name} has the shape {have_shape}, and not {need_shape}. "
                    f"{cure if key in ('obs', 'action', 'next_obs') else ''}".strip()
                )


def fill(rows: Array, fields: Mapping[str, Field], spans: Sequence[slice]) -> None:
    """Copy the spans of the columns, whose shapes have been checked, one after the other."""
    step = block_rows(rows)
    copiers = [
        _copy(fields[key][path], target, spans, step)
        for key in fields
        for path, target in columns_of(rows[key]).items()
    ]
    # The columns take turns, so that a block of rows is finished while it is in the cache.
    with np.errstate(all="ignore"):
        for _ in itertools.zip_longest(*copiers):
            pass


def _copy(column: Column, target: Array, spans: Sequence[slice], step: int) -> Iterator[None]:
    unit = column.chunk if column.chunk > 1 else step
    at_once = unit * -(-_FETCH_BYTES // (unit * column.row_bytes))
    done, items = 0, _as_items(target)
    for span in spans:
        for start in range(span.start, span.stop, at_once):
            values = _fetch(column, slice(start, min(start + at_once, span.stop)), target)
            values = _as_items(np.ascontiguousarray(values))
            for block in blocks(len(values), step):
                items[done + block.start : done + block.stop] = values[block]
                yield
            done += len(values)


def _as_items(array: Array) -> Array:
    """Each row as one opaque item, which NumPy copies twice as fast."""
    if array.ndim == 1 or not array.size:
        return array
    flat = array.reshape(len(array), -1, copy=False)
    return flat.view(np.dtype((np.void, flat[0].nbytes)))[:, 0]


def _fetch(column: Column, rows: slice, target: Array) -> Array:
    try:
        raw = column.fetch(rows).reshape(rows.stop - rows.start, *target.shape[1:])
    except DAMAGE as error:
        raise DataError(f"{column.name} is cut off or damaged ({error}).") from error
    values = raw.astype(target.dtype, copy=False)
    if target.dtype.kind == "f":
        if math.isfinite(reach := float(max(values.max(initial=0), -values.min(initial=0)))):
            column.reach = max(column.reach, reach)
            return values
        sound, wanted = np.isfinite(values), "a finite 32-bit number"
    elif values is raw:
        return values
    else:
        sound = values == raw
        wanted = "0 or 1" if target.dtype == bool else f"a whole number that fits {target.dtype}"
    if not sound.all():
        place = np.unravel_index(sound.argmin(), sound.shape)
        where = column.where(rows.start + int(place[0]))
        raise DataError(f"{column.name} has {raw[place]} in {where}, which is not {wanted}.")
    return values
