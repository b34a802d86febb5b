"""A Sequence as a fixed number of places, with a flag for each that holds an item."""

from collections.abc import Mapping
from typing import Any, TypeGuard

import numpy as np
from gymnasium import spaces

from runner.core.spaces import Space, leaves, pick
from runner.core.spaces.missions import encode_mission, is_mission
from runner.core.spaces.records import as_value, entry_at, record_type

ITEMS, PRESENT = "sequence_items", "sequence_present"  # the parts of a padded Sequence


def is_padded(space: Space) -> TypeGuard[spaces.Dict]:
    """Return whether the space stands for a padded Sequence."""
    return isinstance(space, spaces.Dict) and set(space) == {ITEMS, PRESENT}


def padded(space: Space, value: Any) -> Any:
    """Return the value with each Sequence and each mission in it padded, as `space` has it."""
    if isinstance(value, str) and is_mission(space):
        return encode_mission(space, value)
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
            entry_at(items, sequence, path)
            if stacked
            else [entry_at(items, item, path) for item in sequence]
        )
        if (count := len(column)) > room:
            raise ValueError(f"a Sequence has {count} items, and env.max_sequence_length is {room}")
        pick(record, path)[0] = getattr(leaf, "start", 0)
        if count:
            if (shape := np.shape(column)[1:]) != (expected := (leaf.shape or ())[1:]):
                raise ValueError(f"a Sequence's item has the shape {shape}, not {expected}")
            pick(record, path)[0, :count] = column
    return {ITEMS: as_value(items, record), PRESENT: (np.arange(room) < count).astype(np.int8)}
