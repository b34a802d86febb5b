"""The options of a discrete action space, and the mask over them in an observation."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from runner.core.spaces import Array, Space, children

MASK = "action_mask"
UNMASKED = "unmasked"  # the env's own observation, beside a mask that came in its info


def has_mask(space: Space) -> bool:
    """Return whether an observation space has an action mask."""
    return isinstance(space, spaces.Dict) and MASK in space.spaces


def has_mask_beside(space: Space) -> bool:
    """Return whether it is the env's own observation space, with a mask from its info beside it."""
    return isinstance(space, spaces.Dict) and set(space) == {MASK, UNMASKED}


def choice_sizes(space: Space) -> list[int]:
    """Return the number of options in each discrete dimension of a space, part by part."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return [size for part in (children(space) or {}).values() for size in choice_sizes(part)]
    if isinstance(space, spaces.MultiBinary):
        return [2] * int(np.prod(space.shape))
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    if isinstance(space, spaces.MultiDiscrete):
        return [int(n) for n in space.nvec.flat]
    return []


def choice_count(space: Space) -> int:
    """Return the length of an action mask: the options of every dimension.

    0 where it is not discrete.
    """
    return sum(choice_sizes(space))


def with_mask(action_space: Space, obs: Any, info: Mapping[str, Any]) -> dict[str, Any]:
    """Return an observation with its info's mask, flat or as Gymnasium's `sample` has it."""
    return {UNMASKED: obs, MASK: (_flags(action_space, info.get(MASK)) != 0).astype(np.int8)}


def _flags(space: Space, given: Any) -> Array:
    count = choice_count(space)
    if given is None or not count:
        return np.ones(count)
    if isinstance(space, spaces.Dict) and isinstance(given, Mapping):
        if unknown := [key for key in given if key not in space.spaces]:
            raise ValueError(f"{MASK} has an entry {unknown[0]}, and {space} has none")
        return np.concatenate([_flags(space[key], given.get(key)) for key in sorted(space)])
    if isinstance(space, spaces.Tuple) and isinstance(given, tuple | list):
        by_part = len(given) == len(space) and not any(map(np.isscalar, given))
        if by_part:
            return np.concatenate(list(map(_flags, space, given)))
    mask = _in_a_row(given)
    if isinstance(space, spaces.MultiBinary) and 2 * len(mask) == count:
        mask = np.stack([mask != 1, mask != 0], -1).ravel()  # 0 and 1 force a bit, and 2 frees it
    if len(mask) != count:
        raise ValueError(f"{MASK} has {len(mask)} flags, and {space} needs {count}")
    return mask


def _in_a_row(mask: Any) -> Array:
    nested = isinstance(mask, tuple | list) and mask
    return np.concatenate([_in_a_row(part) for part in mask]) if nested else np.ravel(mask)
