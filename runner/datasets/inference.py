"""The spaces of a dataset that declares none, inferred from its columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from runner.core import trees
from runner.core.memory import block_rows
from runner.core.spaces import Array, Space
from runner.core.spaces.masks import MASK, has_mask
from runner.datasets.columns import Column, Field
from runner.datasets.limits import MOST_CHOICES, DataError
from runner.datasets.matching import Spaces, extremes


def by_shape(fields: Mapping[str, Field]) -> Spaces:
    """Return spaces that can hold the columns. `by_values` then narrows them."""
    holders = {tuple(path.split("/")): _holder(column) for path, column in fields["obs"].items()}
    obs = holders[("",)] if ("",) in holders else _as_space(trees.nested(holders, {}))
    (path, action), *_ = fields["action"].items()
    if path:
        raise DataError(f"{action.name} is part of a group. For Dict or Tuple actions, give env=.")
    shape = action.shape[1:]
    if action.dtype.kind == "f":
        return obs, spaces.Box(-1, 1, shape)
    if shape in ((), (1,)):
        return obs, spaces.Discrete(1)
    return obs, spaces.MultiDiscrete(np.ones(shape, int))


def _holder(column: Column) -> Space:
    shape = column.shape[1:]
    if column.dtype.kind == "f":
        return spaces.Box(-np.inf, np.inf, shape)
    if column.dtype == bool and shape:
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    dtype: Any = np.uint8 if column.dtype == np.uint8 else np.int64
    return spaces.Box(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


def _as_space(node: Any) -> Space:
    is_group = isinstance(node, dict)
    return spaces.Dict({key: _as_space(node[key]) for key in sorted(node)}) if is_group else node


def by_values(rows: Array, holders: Spaces, fields: Mapping[str, Field]) -> Spaces:
    """Return the spaces of `by_shape`, narrowed to the values that the rows hold."""
    obs, action = holders
    if obs.shape == () and obs.dtype == np.int64:
        low, high = (f([f(rows["obs"]), f(rows["next_obs"])]) for f in (np.min, np.max))
        if low >= 0 and high < MOST_CHOICES:
            obs = spaces.Discrete(high + 1)
    if isinstance(action, spaces.Box) and fields["action"][""].reach <= 1:
        return obs, action  # D4RL's convention holds
    low, high = extremes(rows["action"], block_rows(rows))
    if isinstance(action, spaces.Box):
        return obs, spaces.Box(low, high, action.shape)
    start = np.minimum(low, 0)
    if (high - start >= MOST_CHOICES).any():
        raise DataError(
            f"{fields['action'][''].name} holds whole numbers up to {high.max():,}, too many for "
            "discrete actions. Give env=, or save them as floats."
        )
    if action.shape:
        return obs, spaces.MultiDiscrete(high - start + 1, start=start)
    # A mask also counts the actions that were never taken.
    masked = rows["obs"][MASK].shape[-1] if has_mask(obs) else 0
    return obs, spaces.Discrete(max(int(high - start + 1), masked), start=int(start))
