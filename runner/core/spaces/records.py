"""Spaces as NumPy record types, so that one array holds any observation."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from runner.core.errors import UsageError
from runner.core.spaces import Array, Space, children, leaves, pick

EXTRAS = "extras"  # the field of a row that holds those which its policy has declared


def record_type(space: Space) -> np.dtype[Any]:
    """Return how one value of the space is stored. Floats become float32, as the networks use."""
    parts = children(space)
    if parts is not None:
        return np.dtype([(key, record_type(part)) for key, part in parts.items()], align=True)
    element = np.dtype(space.dtype)
    return np.dtype((np.float32 if element.kind == "f" else element, space.shape or ()))


def packer(space: Space) -> Callable[[Any], Any] | None:
    """Return a function that turns a Dict or Tuple value into a record's tuple. None for a leaf."""
    parts = children(space)
    if parts is None:
        return None
    by_position = isinstance(space, spaces.Tuple)
    inner = [(int(key) if by_position else key, packer(part)) for key, part in parts.items()]
    return lambda value: tuple(pack(value[key]) if pack else value[key] for key, pack in inner)


def pack(space: Space, value: Any) -> Array:
    """Return one value as an array of one record. Unlike an assignment, it refuses to broadcast."""
    record = np.zeros(1, record_type(space))
    for path, leaf in leaves(space):
        part = entry_at(space, value, path)
        if np.shape(part) != leaf.shape:
            name = "/".join(path) or "it"
            raise ValueError(f"{name} has the shape {np.shape(part)}, not {leaf.shape}")
        pick(record, path)[0] = part
    return record


def entry_at(space: Space, value: Any, path: tuple[str, ...]) -> Any:
    """Return the part of a value at `path`, or raise ValueError."""
    for key in path:
        index: Any = int(key) if isinstance(space, spaces.Tuple) else key
        try:
            value, space = value[index], space[index]  # type: ignore[index]
        except (KeyError, IndexError, TypeError):
            raise ValueError(f"it has no entry {'/'.join(path)}") from None
    return value


def as_value(
    space: Space, record: Array, of_leaf: Callable[[Space, Array], Any] = lambda _, one: one[0]
) -> Any:
    """Return a record as a value of the space: the inverse of `pack`."""
    parts = children(space)
    if parts is None:
        return of_leaf(space, record)
    values = {key: as_value(part, record[key], of_leaf) for key, part in parts.items()}
    return tuple(values.values()) if isinstance(space, spaces.Tuple) else values


def unpack(records: Array) -> Any:
    """Return a record array as nested dicts of plain arrays, sharing its memory."""
    names = records.dtype.names
    return records if names is None else {name: unpack(records[name]) for name in names}


def action_type(space: Space, *, for_env: bool = False) -> np.dtype[Any]:
    """Return how one action is stored: float32 for a Box, and int64 for the discrete kinds.

    On its way to the env, each part has its space's own type.
    """
    if (parts := children(space)) is not None:
        fields = [(key, action_type(part, for_env=for_env)) for key, part in parts.items()]
        return np.dtype(fields, align=True)
    stored = np.float32 if isinstance(space, spaces.Box) else np.int64
    return np.dtype((space.dtype if for_env else stored, space.shape or ()))


def env_action(space: Space, record: Any) -> Any:
    """Return one record as its env takes it: with dicts and tuples, and an int for a Discrete."""
    return as_value(
        space, record, lambda leaf, x: int(x) if isinstance(leaf, spaces.Discrete) else np.array(x)
    )


def fill_records(space: Space, records: Array, batch: Any) -> None:
    """Copy in a batch whose parts are stacked, as a vector env has them."""
    for path, _ in leaves(space):
        pick(records, path)[...] = entry_at(space, batch, path)


def row_type(observation_space: Space, action_space: Space) -> np.dtype[Any]:
    """Return the type of one transition. Its fields lie together, so that one copy moves it."""
    obs = record_type(observation_space)
    fields = [("obs", obs), ("action", action_type(action_space)), ("reward", np.float32)]
    return np.dtype([*fields, ("terminated", bool), ("truncated", bool), ("next_obs", obs)], True)


def blank_extras(fields: Mapping[str, Any]) -> Array | None:
    """Return one record with the defaults of a policy's `extra_fields`. None if it has none."""
    defaults = {name: np.asarray(value) for name, value in fields.items()}
    for name, value in defaults.items():
        if not (str(name).isidentifier() and value.dtype.kind in "biuf" and value.size):
            raise UsageError(f"extra_fields[{name!r}] needs a plain name, and numbers.")
    types = [
        (n, np.float32 if v.dtype.kind == "f" else v.dtype, v.shape) for n, v in defaults.items()
    ]
    return np.array([tuple(defaults.values())], np.dtype(types, True)) if defaults else None


def with_extras(rows: Array, blank: Array | None) -> Array:
    """Return a copy of the rows with the extra fields of `blank`, or with None the rows."""
    if blank is None:
        return rows
    names = list(rows.dtype.names or ())
    fields = [*((name, rows.dtype[name]) for name in names), (EXTRAS, blank.dtype)]
    wide = np.zeros(len(rows), np.dtype(fields, True))
    wide[names], wide[EXTRAS] = rows, blank
    return wide


def as_bytes(records: Array) -> Array:
    """Return the same records as opaque items, which NumPy copies whole and not field by field."""
    return records.view(np.dtype((np.void, records.itemsize)))


def columns_of(records: Array, path: str = "") -> dict[str, Array]:
    """Return views of the plain arrays in a record array, by names such as obs/goal."""
    if records.dtype.names is None:
        return {path: records}
    parts = (columns_of(records[key], f"{path}/{key}".lstrip("/")) for key in records.dtype.names)
    return {name: column for part in parts for name, column in part.items()}
