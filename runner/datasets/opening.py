"""Telling a file's kind by its first bytes, whatever its name."""

import io
import struct
import tokenize
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from runner.datasets.array_files import ArrayFile, Hdf5File, NpzFile
from runner.datasets.columns import DAMAGE
from runner.datasets.limits import DataError, listed

_KINDS = "HDF5, .npz, Parquet or CSV"
_SPREADSHEET = "it is a spreadsheet's own file. Save the sheet as CSV."
_PICKLE = f"it is a pickle, and pickles are never read. Save its arrays as {_KINDS}."
_REFUSED = {
    (b"version https://git-lfs",): (
        "it is a Git LFS pointer, and not the data. In its repository, run: git lfs pull"
    ),
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): _PICKLE,
    (b"\x93NUMPY",): "it is one .npy array. Save an array for each field with numpy.savez.",
    (b"\xd0\xcf\x11\xe0",): _SPREADSHEET,
    (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "it is compressed. Unpack it first.",
    (b"ARROW1", b"\xff\xff\xff\xff"): "it is an Arrow file. Save the table as Parquet.",
    (b"{", b"[{"): "it is JSON. Save its records as CSV or Parquet.",
    (
        b"<!DOCTYPE",
        b"<!doctype",
        b"<html",
    ): "it is a web page, and not the data. Download it again.",
}
# What h5py, NumPy and json raise when a file's description of itself makes no sense.
_NONSENSE = (*DAMAGE, KeyError, TypeError, OverflowError, SyntaxError, tokenize.TokenError)


class _CheckedHeaps(io.BufferedReader):
    """An HDF5 file whose heaps of text are checked as they are read.

    HDF5 walks a heap by the sizes of its entries, and never returns if damage has made one zero.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path))

    def readinto(self, buffer: Any, /) -> int:
        count = super().readinto(buffer)
        if count >= 16 and bytes(memoryview(buffer)[:5]) == b"GCOL\x01":
            start, resume = self.tell() - count, self.tell()
            size, place = int.from_bytes(memoryview(buffer)[8:16], "little"), 16
            while place + 16 <= size:
                self.seek(start + place)
                number, length = struct.unpack("<H6xQ", self.read(16).ljust(16, b"\0"))
                step = 16 + -(-length // 8) * 8 if number else length  # entry 0 is the free space
                if not 0 < step <= size - place:
                    raise OSError("a heap of text has an entry of an impossible size")
                place += step
            self.seek(resume)
        return count


@contextmanager
def opened(path: Path) -> Iterator[ArrayFile]:
    """Open a file of arrays or a table. Damage that is met inside the block is a DataError."""
    try:
        if not path.is_file():
            raise DataError("it is not an ordinary file. Save the data in one.")
        with path.open("rb") as file:
            start = file.read(64)
        if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            with zipfile.ZipFile(path) as archive:
                yield _npz(path, archive)
        elif h5py.is_hdf5(path):
            with _CheckedHeaps(path) as checked, h5py.File(checked, "r") as hdf5:
                yield Hdf5File(path, hdf5)
        else:
            for starts, reason in _REFUSED.items():
                if start.startswith(starts):
                    raise DataError(reason)
            if not start:
                raise DataError(f"it is neither {_KINDS.replace(' or', ' nor')}: it is empty.")
            from runner.datasets.table_files import open_table  # PyArrow is slow to import

            with open_table(path, parquet=start.startswith(b"PAR1")) as table:
                yield table
    except PermissionError as error:
        raise DataError(f"it cannot be read ({error.strerror}).") from error
    except _NONSENSE as error:
        raise DataError(f"it is cut off or damaged ({str(error)[:200]}). Copy it again.") from error


def _npz(path: Path, archive: zipfile.ZipFile) -> NpzFile:
    source, members = NpzFile(path, archive), archive.namelist()
    if source.names:
        return source
    if "xl/workbook.xml" in members or "content.xml" in members:
        raise DataError(_SPREADSHEET)
    if any(member.endswith(".pkl") for member in members):
        raise DataError(_PICKLE)
    raise DataError(f"it is a zip file without arrays. Its files: {listed(members)}. Unpack it.")
