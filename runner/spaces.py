"""Gymnasium spaces as NumPy record types, so that one array holds any observation."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias, TypeGuard

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from runner.errors import UsageError

Space: TypeAlias = spaces.Space[Any]
Array: TypeAlias = NDArray[Any]

MASK = "action_mask"
UNMASKED = "unmasked"  # the env's own observation, beside a mask that came in its info
ITEMS, PRESENT = "sequence_items", "sequence_present"  # the parts of a padded Sequence
_LEAVES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def children(space: Space) -> dict[str, Space] | None:
    """The parts of a Dict (sorted, so that key order never matters) or Tuple; None for a leaf."""
    if isinstance(space, spaces.Dict | spaces.Tuple) and not len(space):
        raise UsageError(f"The space {space} is empty. Add a wrapper that leaves it out.")
    if isinstance(space, spaces.Dict):
        if not all(isinstance(key, str) and key for key in space):
            raise UsageError(f"The keys of {space} must be text. wrapper=[flatten] drops them.")
        return {key: space[key] for key in sorted(space.spaces)}
    if isinstance(space, spaces.Tuple):
        return {str(index): part for index, part in enumerate(space.spaces)}
    if isinstance(space, _LEAVES):
        return None
    raise UsageError(
        f"The space {space} is not supported. Add a wrapper that turns it into Box, Discrete, "
        "MultiDiscrete, MultiBinary, or a Dict, Tuple or Sequence of these."
        + (" wrapper=[flatten] does." if isinstance(space, spaces.Text | spaces.OneOf) else "")
    )


def leaves(space: Space, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Space]]:
    parts = children(space)
    if parts is None:
        yield path, space
    else:
        for key, part in parts.items():
            yield from leaves(part, (*path, key))


def pick(tree: Any, path: tuple[str, ...]) -> Any:
    """The leaf at `path` in a record array, or in nested dicts."""
    for key in path:
        tree = tree[key]
    return tree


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
        part = _entry(space, value, path)
        if np.shape(part) != leaf.shape:
            name = "/".join(path) or "it"
            raise ValueError(f"{name} has the shape {np.shape(part)}, not {leaf.shape}")
        pick(record, path)[0] = part
    return record


def _entry(space: Space, value: Any, path: tuple[str, ...]) -> Any:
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


def is_image(space: Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) >= 2


def has_mask(space: Space) -> bool:
    return isinstance(space, spaces.Dict) and MASK in space.spaces


def choice_count(space: Space) -> int:
    """The length of an action mask: the options of every dimension. 0 where it is not discrete."""
    if isinstance(space, spaces.MultiBinary):
        return 2 * int(np.prod(space.shape))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return int(np.sum(space.n if isinstance(space, spaces.Discrete) else space.nvec))
    return 0


def with_mask(action_space: Space, obs: Any, info: Mapping[str, Any]) -> dict[str, Any]:
    """An observation and the mask in its info, in the forms of Gymnasium's `sample` or in a row."""
    count, given = choice_count(action_space), info.get(MASK)
    mask = np.ones(count) if given is None else _in_a_row(given)
    if isinstance(action_space, spaces.MultiBinary) and 2 * len(mask) == count:
        mask = np.stack([mask != 1, mask != 0], -1).ravel()  # 0 and 1 force a bit, and 2 frees it
    if len(mask) != count:
        raise ValueError(f"{MASK} has {len(mask)} flags, and {action_space} needs {count}")
    return {UNMASKED: obs, MASK: (mask != 0).astype(np.int8)}


def _in_a_row(mask: Any) -> Array:
    nested = isinstance(mask, tuple | list) and mask
    return np.concatenate([_in_a_row(part) for part in mask]) if nested else np.ravel(mask)


def is_padded(space: Space) -> TypeGuard[spaces.Dict]:
    return isinstance(space, spaces.Dict) and set(space) == {ITEMS, PRESENT}


def padded(space: Space, value: Any) -> Any:
    """The value with each Sequence in it padded, as `space` has it."""
    if is_padded(space):
        done = isinstance(value, Mapping) and ITEMS in value
        return value if done else _pad(space, value)
    if isinstance(space, spaces.Dict) and isinstance(value, Mapping):
        return {key: padded(space[key], value[key]) for key in space if key in value}
    if isinstance(space, spaces.Tuple) and isinstance(value, tuple | list):
        return tuple(map(padded, space, value))
    return value


def _pad(space: spaces.Dict, sequence: Any) -> dict[str, Any]:
    items, (room,) = space[ITEMS], space[PRESENT].shape or ()
    record, count = np.zeros(1, record_type(items)), 0
    # With stack=True a Sequence is one value of arrays, and otherwise a tuple of values.
    stacked = isinstance(sequence, np.ndarray | Mapping) or (
        isinstance(items, spaces.Tuple) and not all(isinstance(x, tuple | list) for x in sequence)
    )
    for path, leaf in leaves(items):
        column = (
            _entry(items, sequence, path)
            if stacked
            else [_entry(items, item, path) for item in sequence]
        )
        if (count := len(column)) > room:
            raise ValueError(f"a Sequence has {count} items, and env.max_sequence_length is {room}")
        pick(record, path)[0] = getattr(leaf, "start", 0)
        if count:
            if (shape := np.shape(column)[1:]) != (expected := (leaf.shape or ())[1:]):
                raise ValueError(f"a Sequence's item has the shape {shape}, not {expected}")
            pick(record, path)[0, :count] = column
    return {ITEMS: as_value(items, record), PRESENT: (np.arange(room) < count).astype(np.int8)}


def describe(space: Space) -> dict[str, Any]:
    """Plain data from which `rebuild` makes an equal space."""
    if isinstance(space, spaces.Box):
        low, high = _shortest(space.low), _shortest(space.high)
        shape = list(space.shape)
        return {"kind": "Box", "low": low, "high": high, "shape": shape, "dtype": str(space.dtype)}
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return {
            "kind": "Discrete" if isinstance(space, spaces.Discrete) else "MultiDiscrete",
            "sizes": sizes.tolist(),
            "start": space.start.tolist(),
            "dtype": str(space.dtype),
        }
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "MultiBinary", "shape": list(space.shape)}
    parts = {key: describe(part) for key, part in (children(space) or {}).items()}
    return {"kind": "Dict" if isinstance(space, spaces.Dict) else "Tuple", "parts": parts}


def rebuild(description: dict[str, Any]) -> Space:
    kind = description["kind"]
    if kind == "Box":
        shape, dtype = description["shape"], description["dtype"]
        low, high = (np.full(shape, description[end], dtype) for end in ("low", "high"))
        return spaces.Box(low, high, dtype=dtype)
    if kind in ("Discrete", "MultiDiscrete"):
        build = spaces.Discrete if kind == "Discrete" else spaces.MultiDiscrete
        return build(description["sizes"], start=description["start"], dtype=description["dtype"])
    if kind == "MultiBinary":
        shape = description["shape"]
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    parts = {key: rebuild(part) for key, part in description["parts"].items()}
    return spaces.Dict(parts) if kind == "Dict" else spaces.Tuple(parts.values())


def _shortest(bound: Array) -> Any:
    return bound.flat[0].item() if bound.size and (bound == bound.flat[0]).all() else bound.tolist()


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
