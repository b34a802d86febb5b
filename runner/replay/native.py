"""The C++ twins of a buffer's hot methods, as steps of a compiled loop.

They move whole rows by hand and are not traced, since a check of a trace copies all that it
touches, and a buffer may fill the memory.
"""

from typing import Any

import numpy as np

from runner.core.spaces import Array
from runner.engine.cpu.native import NativeCall, loaded, source_of
from runner.replay.buffer import Buffer
from runner.replay.samplers import Sampler

SOURCE = source_of("runner.replay", "rings.cpp")


def _call(name: str, *fields: Any) -> NativeCall:
    return NativeCall(loaded(SOURCE), name, *fields)


def _is_plain(buffer: Buffer, *methods: str) -> bool:
    """Return whether it holds whole rows, and has these methods as `Buffer` has them."""
    own = (getattr(getattr(buffer, name), "__func__", None) for name in methods)
    return buffer._frames is None and list(own) == [getattr(Buffer, name) for name in methods]


def _rings(buffer: Buffer) -> tuple[Any, ...]:
    row: Any = buffer.row_type
    places = (row.fields[name][1] for name in ("reward", "terminated", "truncated", "next_obs"))
    sizes = buffer.num_envs, buffer._capacity, row.itemsize
    added = np.frombuffer(buffer._added, np.int64)
    return buffer._rows, added, *sizes, *places, row["next_obs"].itemsize


def adder(buffer: Buffer, rows: Array) -> NativeCall | None:
    """Return the call that adds `rows`, one for each env. None if only Python can."""
    assert (rows.dtype, len(rows)) == (buffer.row_type, buffer.num_envs)
    return _call("add_rows", *_rings(buffer), rows) if _is_plain(buffer, "add") else None


def drawer(sampler: Sampler, uniform: Array) -> NativeCall | None:
    """Return the call that does `sampler.draw`, from the generator's next numbers in `uniform`."""
    buffer, indices, allowed = sampler.buffer, sampler.sample.indices, sampler._allowed
    if type(sampler) is not Sampler or not _is_plain(buffer, "draw"):
        return None
    room = np.zeros(2 * buffer.num_envs, np.int64)
    among = allowed, 0 if allowed is None else len(allowed)
    return _call("draw_rows", *_rings(buffer), uniform, indices, len(indices), room, *among)


def reader(sampler: Sampler, gamma: float, n_step: int) -> NativeCall | None:
    """Return the call that does `sampler.read`. None if only Python can."""
    buffer, sample = sampler.buffer, sampler.sample
    is_contiguous = buffer._rows.flags.c_contiguous
    if type(sampler) is not Sampler or not (_is_plain(buffer, "read") and is_contiguous):
        return None
    batch = sample.indices, len(sample.indices), sample.rows
    discounts = sample.discount, sample.discount.strides[0]
    powers = (gamma ** np.arange(n_step + 1)).astype(np.float64)
    breaks = buffer._breaks if n_step > 1 else None
    return _call("read_rows", *_rings(buffer), *batch, *discounts, n_step, powers, breaks)


def taker(to: Array, address: Array, chosen: Array) -> NativeCall:
    """Return the call that fills `to` with the chosen rows of the array at `address[0]`."""
    return _call("take_rows", to, address, chosen, len(to), to.itemsize)


def backward_sums(values: Array, decays: Array) -> Array:
    """Return the twin of `returns.backward_sums`."""
    sums, factors = np.array(values, np.float64), np.ascontiguousarray(decays, np.float64)
    _call("add_up_backwards", sums, factors, len(sums))()
    return sums
