"""Files of named arrays: HDF5 and .npz. Nothing in them is unpickled, or leads to another file."""

import functools
import math
import posixpath
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, TypeAlias

import h5py
import numpy as np
from numpy.typing import DTypeLike

from runner.core.memory import check_fits
from runner.core.spaces import Array
from runner.datasets.columns import Column, Field, whole
from runner.datasets.limits import MOST_LEVELS, DataError, check_packing

_REVISITS = 1000  # links that may be followed beyond a share for each of the file's own
Clock: TypeAlias = Literal["date", "time of day"]


class ArrayFile(ABC):
    """A file of arrays, whose `names` are paths such as obs/goal."""

    has_groups = True

    def __init__(self, path: Path, names: Iterable[str]) -> None:
        self.path, self.size = path, path.stat().st_size
        self.names = dict.fromkeys(names)

    @abstractmethod
    def column(self, name: str) -> Column:
        """Return the array that has this name, without reading it."""

    def within(self, name: str) -> list[str]:
        """Return the names of the arrays at or below this name."""
        if name in self.names:
            return [name]
        return [each for each in self.names if each.startswith(f"{name}/") and self.has_groups]

    def __contains__(self, name: str) -> bool:
        return bool(self.within(name))

    def field(self, name: str) -> Field:
        """Return the columns at or below this name. It is empty where the file has none."""
        return {each[len(name) + 1 :]: self.column(each) for each in self.within(name)}

    def check_size(self, columns: Iterable[Column], what: str, rows: int) -> None:
        """Refuse `rows` of columns that the machine cannot hold, or the file cannot have."""
        sizes = [(rows * column.row_bytes, column.dtype == np.float64) for column in columns]
        held = sum(nbytes // 2 if narrowed else nbytes for nbytes, narrowed in sizes)
        check_fits(held, f"{self.path}, with {what},", "Use a smaller dataset.")
        check_packing(sum(nbytes for nbytes, _ in sizes), self.size, what)

    def numbers(self, name: str, dtype: DTypeLike | None = None) -> Array:
        """Read an array that has one number in each row."""
        if name not in self.names:
            raise DataError(f"it has no field {name}.")
        column = self.column(name)
        self.check_size([column], f"{column.shape[0]:,} rows of {name}", column.shape[0])
        return whole(column, dtype)

    def labels(self, name: str) -> Array:
        """Read ids, as numbers that are equal where they are."""
        return self.numbers(name)

    def times(self, name: str) -> Array:
        """Read steps or times, as numbers."""
        return self.numbers(name)

    def clock(self, name: str) -> Clock | None:
        """Return what kind of times an array holds, if they are not plain numbers."""
        return None

    def seconds(self, name: str) -> Array:
        """Read dates or times of day, as seconds since any one moment."""
        return self.times(name)

    def episodes(self) -> Array | None:
        """Return each row's episode, if the file keeps them apart. Call it after `column`."""
        return None

    def roles(self) -> dict[str, list[str]]:
        """Return the roles of arrays whose names would mislead."""
        return {}

    def where(self, row: int) -> str:
        """Return a row's place, for a message."""
        return f"row {row}"


class Hdf5File(ArrayFile):
    """The arrays of an HDF5 file."""

    def __init__(self, path: Path, file: h5py.File) -> None:
        super().__init__(path, ())
        self.file = file
        self._own_paths: dict[str, str] = {}  # with soft links resolved
        self._faults: dict[str, str] = {}  # of names that cannot be read, which may go unused
        self._listed: set[Any] = set()
        self._links_left = _REVISITS
        self._list(file["/"].id, "", "", ())

    def _list(self, group: Any, prefix: str, own_prefix: str, above: tuple[Any, ...]) -> None:
        above = (*above, address := _address(group))
        keys: list[bytes] = []
        group.links.iterate(keys.append)
        # Groups that share their members can have exponentially many paths.
        self._links_left += 0 if address in self._listed else MOST_LEVELS * len(keys)
        self._listed.add(address)
        for key in keys:
            name, own = (each + key.decode(errors="replace") for each in (prefix, own_prefix))
            self._spend_link()
            if group.links.get_info(key).type == h5py.h5l.TYPE_HARD:
                node = h5py.h5o.open(group, key)
            else:
                node, own = self._resolve(own)
            if isinstance(node, h5py.h5g.GroupID):
                if _address(node) not in above and len(above) < MOST_LEVELS:
                    self._list(node, f"{name}/", f"{own}/", above)
                    continue
                self._faults[name] = f"is within itself, or over {MOST_LEVELS} groups deep"
            elif node is None:
                self._faults[name] = "is a link that leads to no array of this file"
            self.names[name], self._own_paths[name] = None, own

    def _spend_link(self) -> None:
        self._links_left -= 1
        if self._links_left < 0:
            raise DataError("its groups are linked into more arrays than any dataset has.")

    def _resolve(self, path: str) -> tuple[Any, str]:
        """Follow soft links by hand, since HDF5 would also follow those to other files."""
        for _ in range(MOST_LEVELS):
            node, keys = self.file["/"].id, [key for key in path.split("/") if key]
            for depth, key in enumerate(map(str.encode, keys)):
                self._spend_link()
                if not (isinstance(node, h5py.h5g.GroupID) and node.links.exists(key)):
                    return None, path
                kind = node.links.get_info(key).type
                if kind == h5py.h5l.TYPE_SOFT:
                    target = node.links.get_val(key).decode(errors="replace")
                    path = posixpath.join("/", *keys[:depth], target, *keys[depth + 1 :])
                    path = posixpath.normpath(path)
                    break
                if kind != h5py.h5l.TYPE_HARD:
                    return None, path
                node = h5py.h5o.open(node, key)
            else:
                return node, path
        return None, path

    def array(self, name: str) -> h5py.Dataset:
        """Return h5py's object for an array whose values are in this file."""
        if name not in self.names:
            raise DataError(f"it has no field {name}.")
        if name in self._faults:
            raise DataError(f"{name} {self._faults[name]}. Save the array itself in its place.")
        node = h5py.h5o.open(self.file.id, self._own_paths[name].encode())
        if not isinstance(node, h5py.h5d.DatasetID):
            raise DataError(f"{name} is not an array.")
        array = h5py.Dataset(node, readonly=True)
        if array.is_virtual or array.external:
            raise DataError(
                f"{name} has its values in other files, which are never opened. Save the array "
                "itself in its place."
            )
        if array.chunks:
            nbytes = math.prod(array.chunks) * node.get_type().get_size()
            check_packing(nbytes, self.size, f"each chunk of {name}")
        return array

    def scalar(self, name: str) -> int:
        """Read one whole number."""
        array = self.array(name)
        if array.size != 1 or array.dtype.kind not in "biuf":
            raise DataError(f"{name} should be one number.")
        return int(whole(Column.of(name, np.ravel(array[()])), np.int64)[0])

    def column(self, name: str) -> Column:
        array = self.array(name)
        # Tianshou writes what HDF5 cannot hold as the bytes of a pickle, and names its type here.
        pickled = "__data_type__" in array.attrs and (
            str(array.attrs["__data_type__"]) not in ("ndarray", "Tensor")
        )
        dtype = np.dtype(object) if pickled else array.dtype
        return Column(name, array.shape, dtype, array.__getitem__, (array.chunks or (1,))[0])


def _address(group: Any) -> Any:
    return h5py.h5g.get_objinfo(group).objno


class NpzFile(ArrayFile):
    """The arrays of an .npz file. NumPy's own reader would hold a whole array beside the rows."""

    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        members = archive.namelist()
        super().__init__(path, (n.removesuffix(".npy") for n in members if n.endswith(".npy")))
        self._archive = archive

    def column(self, name: str) -> Column:
        stream, npy = self._archive.open(f"{name}.npy"), np.lib.format
        first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        shape, by_columns, dtype = read_header(stream)
        start, row_bytes = stream.tell(), math.prod(shape[1:]) * dtype.itemsize

        @functools.cache
        def all_rows() -> Array:
            values = np.frombuffer(stream.read(shape[0] * row_bytes), dtype)
            return values.reshape(shape, order="F")

        def fetch(rows: slice) -> Array:
            if by_columns:
                return all_rows()[rows]
            stream.seek(start + rows.start * row_bytes)
            count = rows.stop - rows.start
            return np.frombuffer(stream.read(count * row_bytes), dtype).reshape(count, *shape[1:])

        return Column(name, shape, dtype, fetch)
