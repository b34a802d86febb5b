"""Calls into hand-written C++, with their arguments bound once."""

import ctypes
import functools
from importlib import resources
from typing import Any

import numpy as np
from torch import Tensor

from runner.core.spaces import Array
from runner.engine.cpu.cache import Library


@functools.cache
def source_of(package: str, name: str) -> str:
    """Return a C++ file that a package ships."""
    return resources.files(package).joinpath(name).read_text("utf-8")


RUNTIME = source_of("runner.engine.cpu", "kernels/runtime.cpp")


@functools.cache
def loaded(source: str) -> ctypes.CDLL:
    """Return the library of a source, after building it if need be. A process has one copy."""
    return Library(source).load()


def address_of(value: Any) -> int:
    """Return where an array, a tensor or a function lies. A whole number stands for itself."""
    if isinstance(value, np.ndarray):
        return int(value.ctypes.data)
    if isinstance(value, Tensor):
        return value.data_ptr()
    return ctypes.cast(value, ctypes.c_void_p).value or 0 if callable(value) else int(value or 0)


class NativeCall:
    """A C function, and the struct of 64-bit numbers and addresses that it takes.

    It keeps alive what it points to. The function returns nonzero if it fails.
    """

    def __init__(self, library: ctypes.CDLL, name: str, *fields: Any) -> None:
        self.function, self._kept = library[name], (library, fields)
        self.argument = (ctypes.c_int64 * len(fields))(*map(address_of, fields))

    def __call__(self) -> None:
        if self.function(self.argument):
            raise out_of_range()


def out_of_range() -> IndexError:
    """Return the error for a call that has failed."""
    return IndexError(
        "an index was out of range in a compiled gather, scatter or lookup. "
        "engine.mode=eager shows the line."
    )


class Tape:
    """An array that calls go through from its start, each taking or filling the next stretch."""

    def __init__(self) -> None:
        self.bounds = np.zeros(2, np.int64)  # the cursor and the end, as addresses

    def load(self, array: Array) -> None:
        """Start over on this array, which must be contiguous."""
        assert array.flags.c_contiguous
        self._array, start = array, array.ctypes.data
        self.bounds[:] = start, start + array.nbytes

    @property
    def used(self) -> int:
        """How many bytes the calls have gone through."""
        return int(self.bounds[0] - self.bounds[1]) + self._array.nbytes

    def reader(self, place: Array | Tensor) -> NativeCall:
        """Return the call that copies the next stretch to a contiguous array or tensor."""
        return NativeCall(loaded(RUNTIME), "move_tape", self.bounds, place, place.nbytes, False)

    def writer(self, place: Array) -> NativeCall:
        """Return the call that copies a contiguous array to the next stretch."""
        return NativeCall(loaded(RUNTIME), "move_tape", self.bounds, place, place.nbytes, True)


def row_copy(to: Array, source: Array) -> NativeCall:
    """Return the call that does `to[...] = source`, for fields of records."""
    assert (to.dtype, to.shape) == (source.dtype, source.shape)
    assert to[:1].flags.c_contiguous
    assert source[:1].flags.c_contiguous
    layout = to, to.strides[0], source, source.strides[0], to[:1].nbytes, len(to)
    return NativeCall(loaded(RUNTIME), "copy_rows", *layout)


def row_zeroing(to: Array, flags: Array) -> NativeCall:
    """Return the call that does `to[flags] = 0`."""
    assert to[:1].flags.c_contiguous
    layout = to, to.strides[0], flags, flags.strides[0], to[:1].nbytes, len(to)
    return NativeCall(loaded(RUNTIME), "zero_rows", *layout)


def finite_check(records: Array, places: Array) -> NativeCall:
    """Return a call that fails unless the floats at these places of the records are finite."""
    return NativeCall(loaded(RUNTIME), "check_finite", records, places, len(places))


class Team:
    """The threads that generated code shares its work among. Their number changes no result."""

    def __init__(self) -> None:
        self.fields = np.array([1, 0], np.int64)

    @property
    def size(self) -> int:
        return int(self.fields[0])

    @size.setter
    def size(self, threads: int) -> None:
        if threads > 1:
            self.fields[1] = address_of(loaded(RUNTIME).share_units)
        self.fields[0] = threads
