"""A batch of observations or infos, in either of its usual forms, as a list of single ones."""

from collections.abc import Mapping
from typing import Any

from gymnasium import spaces

from runner.core.spaces import Space
from runner.core.spaces.masks import MASK
from runner.core.spaces.padding import ITEMS, is_padded


def split_observations(space: Space, batch: Any) -> list[Any]:
    """Return the observations of a list, or of what a vector env gives, or raise ValueError.

    A vector env stacks each part of a Dict in a dict, and each part of a Tuple in a tuple.
    """
    is_stacked = not is_padded(space) or (isinstance(batch, Mapping) and ITEMS in batch)
    if isinstance(space, spaces.Dict) and isinstance(batch, Mapping) and is_stacked:
        if missing := [key for key in space if key not in batch]:
            raise ValueError(f"it has no entry {missing[0]}")
        rows = _zipped([split_observations(space[key], batch[key]) for key in space])
        return [dict(zip(space, row, strict=True)) for row in rows]
    if isinstance(space, spaces.Tuple) and isinstance(batch, tuple):
        if len(batch) != len(space):
            raise ValueError(f"a tuple holds the {len(space)} parts, and a list the observations")
        return _zipped(list(map(split_observations, space, batch)))
    if hasattr(batch, "to_numpy"):  # iterating over a table would give its columns' names
        batch = batch.to_numpy()
    if not (isinstance(batch, list | tuple) or len(getattr(batch, "shape", ()))):
        raise ValueError("it has no axis for the batch")
    return list(batch)


def _zipped(parts: list[list[Any]]) -> list[tuple[Any, ...]]:
    if len(set(map(len, parts))) > 1:
        raise ValueError(f"its parts have the lengths {[len(part) for part in parts]}")
    return list(zip(*parts, strict=True))


def split_masks(infos: Any, count: int) -> list[Mapping[str, Any]]:
    """Return an info with its mask for each observation, from a list or a vector env's dict."""
    if isinstance(infos, Mapping):
        masks = infos.get(MASK, [None] * count)
        given = infos.get(f"_{MASK}", [True] * len(masks))
        if any(mask is not None and not hasattr(mask, "__len__") for mask in masks):
            raise ValueError(f"{MASK} is one mask, and not one for each observation")
        infos = [{MASK: mask} if has else {} for mask, has in zip(masks, given, strict=True)]
    if len(infos) != count:
        raise ValueError(f"there are {count} observations and {len(infos)} infos")
    return list(infos)
