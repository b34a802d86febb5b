"""Gymnasium spaces as trees, whose leaves are the four kinds that the runner stores."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from runner.core.errors import UsageError

Space: TypeAlias = spaces.Space[Any]
Array: TypeAlias = NDArray[Any]

_LEAVES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def children(space: Space) -> dict[str, Space] | None:
    """Return the parts of a Dict by sorted key, or of a Tuple by place. None for a leaf."""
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
    """Yield the path and the space of each part that is no Dict or Tuple."""
    parts = children(space)
    if parts is None:
        yield path, space
    else:
        for key, part in parts.items():
            yield from leaves(part, (*path, key))


def layout(space: Space) -> dict[tuple[str, ...], Any]:
    """Return all that the space says but the bounds of its Boxes."""
    return {
        path: (leaf.shape, leaf.dtype) if isinstance(leaf, spaces.Box) else leaf
        for path, leaf in leaves(space)
    }


def pick(tree: Any, path: tuple[str, ...]) -> Any:
    """Return the leaf at `path` in a record array, or in nested dicts."""
    for key in path:
        tree = tree[key]
    return tree


def is_image(space: Space) -> bool:
    """Return whether it is a Box of bytes with at least two axes."""
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) >= 2
