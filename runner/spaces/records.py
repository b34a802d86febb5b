"""Spaces as NumPy record types, so that one array holds any observation."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from runner.spaces import Array, Space, children, leaves, pick


def record_type(space: Space) -> np.dtype[Any]:
    """How one value of the space is stored. Floats become float32, as the networks use."""
    parts = children(space)
    if parts is not None:
        return np.dtype([(key, record_type(part)) for key, part in parts.items()], align=True)
    element = np.dtype(space.dtype)
    return np.dtype((np.float32 if element.kind == "f" else element, space.shape or ()))


def packer(space: Space) -> Callable[[Any], Any] | None:
    """Turns a Dict or Tuple value into what a record accepts; None where nothing is needed."""
    parts = children(space)
    if parts is None:
        return None
    by_position = isinstance(space, spaces.Tuple)
    inner = [(int(key) if by_position else key, packer(part)) for key, part in parts.items()]
    return lambda value: tuple(pack(value[key]) if pack else value[key] for key, pack in inner)


def pack(space: Space, value: Any) -> Array:
    """One value as an array of one record. Unlike an assignment, it refuses to broadcast."""
    record = np.zeros(1, record_type(space))
    for path, leaf in leaves(space):
        part = entry_at(space, value, path)
        if np.shape(part) != leaf.shape:
            name = "/".join(path) or "it"
            raise ValueError(f"{name} has the shape {np.shape(part)}, not {leaf.shape}")
        pick(record, path)[0] = part
    return record


def entry_at(space: Space, value: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        index: Any = int(key) if isinstance(space, spaces.Tuple) else key
        try:
            value, space = value[index], space[index]  # type: ignore[index]
        except (KeyError, IndexError, TypeError):
            raise ValueError(f"it has no entry {'/'.join(path)}") from None
    return value


def as_value(space: Space, record: Array) -> Any:
    """The inverse of `pack`."""
    parts = children(space)
    if parts is None:
        return record[0]
    values = {key: as_value(part, record[key]) for key, part in parts.items()}
    return tuple(values.values()) if isinstance(space, spaces.Tuple) else values


def unpack(records: Array) -> Any:
    """A record array as nested dicts of plain arrays, sharing its memory."""
    names = records.dtype.names
    return records if names is None else {name: unpack(records[name]) for name in names}


def action_type(space: Space) -> np.dtype[Any]:
    """How one action is stored: float32 for a Box, and int64 for the discrete kinds."""
    return np.dtype((np.float32 if isinstance(space, spaces.Box) else np.int64, space.shape or ()))


def row_type(observation_space: Space, action_space: Space) -> np.dtype[Any]:
    """One transition. Its fields lie together, so that one copy stores or samples it."""
    obs = record_type(observation_space)
    fields = [("obs", obs), ("action", action_type(action_space)), ("reward", np.float32)]
    return np.dtype([*fields, ("terminated", bool), ("truncated", bool), ("next_obs", obs)], True)


def as_bytes(records: Array) -> Array:
    """The same records as opaque items, which NumPy copies whole and not field by field."""
    return records.view(np.dtype((np.void, records.itemsize)))


def float_fields(records: Array, name: str = "") -> Iterator[tuple[str, Array]]:
    """The fields that can hold a NaN, by their paths."""
    for field in records.dtype.names or ():
        yield from float_fields(records[field], f"{name}/{field}".lstrip("/"))
    if records.dtype.kind == "f":
        yield name, records
