"""Between a policy's actions and the env's."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from runner.core import trees
from runner.core.spaces import Array, Space, children, leaves, pick
from runner.core.spaces.masks import choice_sizes
from runner.nets.encoders import OneHot

_UNBOUNDED = 1e30  # some envs write the largest float where they mean infinity


class ActionMap(nn.Module):
    """A policy's actions are flat, and lie in [-1, 1] or count from 0. The env's need not.

    A flat action has `size` entries: a choice for each of `choices`, and then `amounts` continuous
    numbers. A stored action is on the same scale, but has the space's shape and parts.
    """

    __call__: Callable[..., Any]

    def __init__(self, space: Space) -> None:
        super().__init__()
        boxes = (leaf for _, leaf in leaves(space) if isinstance(leaf, spaces.Box))
        self.choices, self.amounts = choice_sizes(space), sum(math.prod(b.shape) for b in boxes)
        self.size = len(self.choices) + self.amounts
        self.feature_size = sum(self.choices) + self.amounts
        self.continuous = not self.choices

    def flat(self, stored: Any) -> Tensor:
        """Return stored actions as a policy sees them: [batch] if Discrete, else [batch, size]."""
        raise NotImplementedError

    def stored(self, action: Tensor) -> Any:
        """Return a policy's actions as they are stored: the inverse of `flat`."""
        raise NotImplementedError

    def features(self, action: Tensor) -> Tensor:
        """Return a policy's actions as a network's input: one-hot, or within the env's bounds."""
        raise NotImplementedError

    def forbidden(self, mask: Tensor) -> Tensor:
        """Return a flag for each of a policy's scores that an action mask rules out."""
        return mask == 0

    def arrays(self) -> dict[tuple[str, ...], "ArrayMap"]:
        """Return the map of each part that is no Dict or Tuple, by its path."""
        raise NotImplementedError

    def scale_in_place(self, actions: Array) -> None:
        """Bring a dataset's actions, which are the env's, to the policy's scale."""
        for path, part in self.arrays().items():
            column = pick(actions, path)
            column[...] = part.inverse(torch.tensor(column, device=part.low.device)).cpu().numpy()


class ArrayMap(ActionMap):
    """For a space of one array. A dimension without both bounds is left unscaled."""

    centre: Tensor
    radius: Tensor
    low: Tensor
    high: Tensor
    bounded: Tensor

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        self.shape = space.shape or ()
        self.squash = False  # bound by tanh, not by clipping
        self._whole = np.dtype(space.dtype).kind != "f"
        if isinstance(space, spaces.Box):
            low, high = (np.ravel(bound).astype(np.float64) for bound in (space.low, space.high))
            bounded = (low > -_UNBOUNDED) & (high < _UNBOUNDED)
            start, end = np.where(bounded, low, -1), np.where(bounded, high, 1)
            # Half a unit more at each end gives every integer an equal stretch.
            radius = (end - start) / 2 + 0.5 * (self._whole & bounded)
            dtype = torch.float32 if space.dtype == np.float32 else torch.float64
            values = {"centre": (start + end) / 2, "radius": radius, "low": low, "high": high}
            tensors = {name: torch.tensor(value, dtype=dtype) for name, value in values.items()}
            tensors["bounded"] = torch.tensor(bounded)
        else:
            tensors = {"low": torch.tensor(getattr(space, "start", 0)).long()}
            self._one_hot = OneHot(self.choices, np.zeros(self.size))
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor, persistent=False)

    def forward(self, action: Tensor) -> Tensor:
        """Map a policy's actions to the env's shape and range."""
        if not self.continuous:
            return self.stored(action) + self.low
        if self.squash:
            action = torch.where(self.bounded, action.tanh(), action)
        mapped = (self.centre + self.radius * action).clamp(self.low, self.high)
        return self.stored(mapped.round() if self._whole else mapped)

    def inverse(self, action: Tensor) -> Tensor:
        """Map the env's actions to the policy's range, keeping their shape."""
        if not self.continuous:
            return action - self.low
        radius = torch.where(self.radius > 0, self.radius, 1).reshape(self.shape)
        return ((action - self.centre.reshape(self.shape)) / radius).float()

    def flat(self, stored: Tensor) -> Tensor:
        return stored.reshape(-1, self.size) if self.shape or self.continuous else stored

    def stored(self, action: Tensor) -> Tensor:
        return action.reshape(-1, *self.shape)

    def features(self, action: Tensor) -> Tensor:
        if not self.continuous:
            one_hot: Tensor = self._one_hot(action)
            return one_hot
        return torch.where(
            self.bounded, action.tanh() if self.squash else action.clamp(-1, 1), action
        )

    def arrays(self) -> dict[tuple[str, ...], "ArrayMap"]:
        return {(): self}


class PartsMap(ActionMap):
    """For a Dict or a Tuple. Where a flat action mixes both kinds, its choices are whole floats."""

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        ordered = sorted(leaves(space), key=lambda leaf: isinstance(leaf[1], spaces.Box))
        self._paths = [path for path, _ in ordered]
        self.parts: Any = nn.ModuleList(ArrayMap(leaf) for _, leaf in ordered)

    def _each(self, action: Tensor, method: str) -> dict[tuple[str, ...], Tensor]:
        """Return what that method of each part makes of its share of the action."""
        shares = action.split([part.size for part in self.parts], -1)
        return {
            path: getattr(part, method)(share if part.continuous else share.long())
            for path, part, share in zip(self._paths, self.parts, shares, strict=True)
        }

    def forward(self, action: Tensor) -> dict[str, Any]:
        """Map a policy's actions to the env's, as nested dicts."""
        return trees.nested(self._each(action, "forward"), {})

    def flat(self, stored: Any) -> Tensor:
        shares = [pick(stored, path).reshape(-1, part.size) for path, part in self.arrays().items()]
        return torch.cat([share.float() for share in shares] if self.amounts else shares, -1)

    def stored(self, action: Tensor) -> dict[str, Any]:
        return trees.nested(self._each(action, "stored"), {})

    def features(self, action: Tensor) -> Tensor:
        return torch.cat(list(self._each(action, "features").values()), -1)

    def forbidden(self, mask: Tensor) -> Tensor:
        flags = mask == 0
        if not self.amounts:
            return flags
        return torch.cat([flags, flags.new_zeros(flags.shape[0], self.amounts)], -1)

    def arrays(self) -> dict[tuple[str, ...], ArrayMap]:
        return dict(zip(self._paths, self.parts, strict=True))


class JointMap(ActionMap):
    """For several choices that a policy makes as one: its action numbers their combinations."""

    strides: Tensor
    combinations: Tensor
    options: Tensor

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        self.apart, sizes = action_map_for(space), self.choices
        self.choices, self.size = [math.prod(sizes)], 1
        combinations = np.indices(sizes).reshape(len(sizes), -1).T
        tables = {
            "strides": [math.prod(sizes[n + 1 :]) for n in range(len(sizes))],
            "combinations": combinations,
            "options": (combinations + np.cumsum([0, *sizes[:-1]])).ravel(),  # places in a mask
        }
        for name, table in tables.items():
            self.register_buffer(name, torch.tensor(table).contiguous(), persistent=False)

    def _choices_of(self, action: Tensor) -> Tensor:
        return self.combinations.gather(0, action.reshape(-1, 1).expand(-1, len(self.strides)))

    def forward(self, action: Tensor) -> Any:
        """Map a policy's actions to the env's."""
        return self.apart(self._choices_of(action))

    def flat(self, stored: Any) -> Tensor:
        return (self.apart.flat(stored).reshape(-1, len(self.strides)) * self.strides).sum(-1)

    def stored(self, action: Tensor) -> Any:
        return self.apart.stored(self._choices_of(action))

    def features(self, action: Tensor) -> Tensor:
        return self.apart.features(self._choices_of(action))

    def forbidden(self, mask: Tensor) -> Tensor:
        flags = (mask == 0).float().gather(1, self.options.expand(mask.shape[0], -1))
        return flags.reshape(-1, *self.combinations.shape).sum(-1) > 0

    def arrays(self) -> dict[tuple[str, ...], ArrayMap]:
        return self.apart.arrays()


def action_map_for(space: Space, *, joint: bool = False) -> ActionMap:
    """Return the space's map. With `joint`, the policy sees a single Discrete choice."""
    if joint and not isinstance(space, spaces.Discrete):
        return JointMap(space)
    return ArrayMap(space) if children(space) is None else PartsMap(space)
