"""The arrays in HDF5 and .npz files, read piece by piece and checked on their way into rows."""

import itertools
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import h5py
import numpy as np

from runner.core.memory import block_rows, blocks
from runner.core.spaces import Array
from runner.core.spaces.records import columns_of

_FETCH_BYTES = 1 << 19  # at least, since each call to h5py has a fixed cost
DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)


class DataError(Exception):
    """Something wrong with a dataset, in words that follow its name."""


@dataclass
class Column:
    """One array of a file, with a row per step. `fetch` reads some of its rows."""

    name: str  # as the file has it
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fetch: Callable[[slice], Array]
    chunk: int = 1  # rows that are compressed together
    reach: float = 0.0  # the largest size among the floats that `fill` has copied

    def __post_init__(self) -> None:
        if self.dtype.kind not in "biuf":
            raise DataError(
                f"{self.name} holds {self.dtype} and not numbers. Objects are never unpickled: "
                "save it as a numeric array."
            )
        if not self.shape:
            raise DataError(f"{self.name} is one number, and not an array with a row per step.")

    @classmethod
    def of(cls, name: str, values: Any) -> "Column":
        """Return the column of an array that is in memory."""
        array = np.asarray(values)
        return cls(name, array.shape, array.dtype, array.__getitem__)


# One of a row's fields: its columns by their paths within it, such as "goal", or just "".
Field: TypeAlias = dict[str, Column]


class ArrayFile(Protocol):
    """A file of named arrays."""

    def __contains__(self, name: str) -> bool: ...
    def field(self, name: str) -> Field:
        """Return the columns at or below this name. It is empty where the file has none."""


class Hdf5File:
    """The arrays of an HDF5 file."""

    def __init__(self, file: h5py.File) -> None:
        self.file = file

    def __contains__(self, name: str) -> bool:
        return self.file.get(name) is not None

    def field(self, name: str) -> Field:
        node = self.file.get(name)
        if isinstance(node, h5py.Group):
            return {
                f"{key}/{path}".rstrip("/"): column
                for key in node
                for path, column in self.field(f"{name}/{key}").items()
            }
        if not isinstance(node, h5py.Dataset):
            return {}
        # Tianshou writes what HDF5 cannot hold as the bytes of a pickle, and names its type here.
        pickled = node.attrs.get("__data_type__", "ndarray") not in ("ndarray", "Tensor")
        dtype = np.dtype(object) if pickled else node.dtype
        return {"": Column(name, node.shape, dtype, node.__getitem__, (node.chunks or (1,))[0])}


class NpzFile:
    """The arrays of an .npz file. NumPy's own reader would hold a whole array beside the rows."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._names = [n.removesuffix(".npy") for n in archive.namelist() if n.endswith(".npy")]

    def _within(self, name: str) -> list[str]:
        return [each for each in self._names if each == name or each.startswith(f"{name}/")]

    def __contains__(self, name: str) -> bool:
        return bool(self._within(name))

    def field(self, name: str) -> Field:
        return {each[len(name) + 1 :]: self._column(each) for each in self._within(name)}

    def _column(self, name: str) -> Column:
        stream, npy = self._archive.open(f"{name}.npy"), np.lib.format
        first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        shape, by_columns, dtype = read_header(stream)

        def fetch(rows: slice) -> Array:
            """The rows must be asked for in order."""
            part = (rows.stop - rows.start, *shape[1:])
            values = np.frombuffer(stream.read(math.prod(part) * dtype.itemsize), dtype)
            return values.reshape(part, order="F" if by_columns else "C")

        return Column(name, shape, dtype, fetch, shape[0] if by_columns and shape else 1)


@contextmanager
def opened(path: Path) -> Iterator[ArrayFile]:
    """Open a file of arrays. Its first bytes tell its kind, whatever its name."""
    try:
        with path.open("rb") as file:
            zipped = file.read(2) == b"PK"
        if zipped:
            with zipfile.ZipFile(path) as archive:
                yield NpzFile(archive)
        elif h5py.is_hdf5(path):
            with h5py.File(path, "r") as hdf5:
                yield Hdf5File(hdf5)
        else:
            raise DataError("it is neither an HDF5 file nor an .npz file. Pickles are never read.")
    except PermissionError as error:
        raise DataError(f"it cannot be read ({error.strerror}).") from error
    except (*DAMAGE, KeyError) as error:
        raise DataError(f"it is cut off or damaged ({error}). Copy it again.") from error


def common_length(fields: Mapping[str, Field]) -> int:
    """Return the number of rows, and refuse columns that differ in it."""
    first, *others = (column for field in fields.values() for column in field.values())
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
            have = ", ".join(column.name for column in field.values())
            need = ", ".join(f"{key}/{path}".rstrip("/") for path in targets)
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
    row_bytes = max(1, math.prod(column.shape[1:]) * column.dtype.itemsize)
    at_once = unit * -(-_FETCH_BYTES // (unit * row_bytes))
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
        raise DataError(
            f"{column.name} has {raw[place]} in row {rows.start + place[0]}, which is not {wanted}."
        )
    return values
