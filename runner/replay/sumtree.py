"""A binary tree of sums in one array: node `i` holds nodes `2i` and `2i + 1`, and 1 is the root.

A sum is always recomputed from its two parts. So no error builds up, and the leaves alone give
back the whole tree, bit for bit. The loops go level by level, which lets cache misses overlap.

Numba, if it is installed, compiles each inner loop. Otherwise NumPy takes all its places at once.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from runner.core.spaces import Array

Function = TypeVar("Function", bound=Callable[..., object])

try:
    import numba
except ImportError:  # also where it is too old for the installed NumPy
    numba = None  # type: ignore[assignment]


def _all_at_once(*bounds: int) -> tuple[Array]:
    return (np.arange(*bounds),)


_places: Any = _all_at_once if numba is None else range


def _compiled(function: Function) -> Function:
    if numba is None:
        return function
    try:
        return cast(Function, numba.njit(cache=True)(function))
    except RuntimeError:  # no folder can be written to
        return cast(Function, numba.njit(function))


@_compiled
def refresh(tree: Array, start: int, stop: int) -> None:
    """Recompute the sums above the leaves from `start` up to `stop`."""
    low, high = (len(tree) // 2 + start) // 2, (len(tree) // 2 + stop - 1) // 2
    while low:
        for node in _places(low, high + 1):
            tree[node] = tree[2 * node] + tree[2 * node + 1]
        low, high = low // 2, high // 2


@_compiled
def assign(tree: Array, indices: Array, values: Array) -> None:
    """Set these leaves, and recompute the sums above them."""
    width = len(tree) // 2
    for k in _places(len(indices)):
        tree[width + indices[k]] = values[k]
    shift = 1
    while width >> shift:
        for k in _places(len(indices)):
            node = (width + indices[k]) >> shift
            tree[node] = tree[2 * node] + tree[2 * node + 1]
        shift += 1


@_compiled
def find(tree: Array, draws: Array, indices: Array) -> None:
    """Draw one leaf from each of `len(draws)` equal stretches of the total. It uses up `draws`."""
    width = len(tree) // 2
    for k in _places(len(draws)):
        draws[k] = (k + draws[k]) / len(draws) * tree[1]
        indices[k] = 1
    while len(indices) and indices[0] < width:
        for k in _places(len(draws)):
            node = 2 * indices[k]
            # Rounding can leave a draw beyond the sum, and must not lead into empty places.
            right = (draws[k] >= tree[node]) & (tree[node + 1] > 0)
            draws[k] -= tree[node] * right
            indices[k] = node + right
    for k in _places(len(indices)):
        indices[k] -= width


def empty(leaves: int) -> Array:
    """Return a tree of zeros with at least this many leaves."""
    return np.zeros(2 << (leaves - 1).bit_length())
