"""Between a policy's actions and the env's."""

import math

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from runner.core.spaces import Array, Space

_UNBOUNDED = 1e30  # some envs write the largest float where they mean infinity


class ActionMap(nn.Module):
    """A policy's actions are flat, and lie in [-1, 1] or count from 0. The env's need not.

    A dimension without both bounds is left unscaled.
    """

    centre: Tensor
    radius: Tensor
    low: Tensor
    high: Tensor
    bounded: Tensor

    def __init__(self, space: Space) -> None:
        super().__init__()
        self.shape = space.shape or ()
        self.size = math.prod(self.shape)
        self.continuous = isinstance(space, spaces.Box)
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
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor, persistent=False)

    def forward(self, action: Tensor) -> Tensor:
        """Map a policy's actions to the env's shape and range."""
        if not self.continuous:
            return action.reshape(-1, *self.shape) + self.low
        if self.squash:
            action = torch.where(self.bounded, action.tanh(), action)
        mapped = (self.centre + self.radius * action).clamp(self.low, self.high)
        return (mapped.round() if self._whole else mapped).reshape(-1, *self.shape)

    def inverse(self, action: Tensor) -> Tensor:
        """Map the env's actions to the policy's range, keeping their shape."""
        if not self.continuous:
            return action - self.low
        radius = torch.where(self.radius > 0, self.radius, 1).reshape(self.shape)
        return ((action - self.centre.reshape(self.shape)) / radius).float()

    def scale_in_place(self, actions: Array) -> None:
        """Bring a dataset's actions, which are the env's, to the policy's scale."""
        actions[...] = self.inverse(torch.tensor(actions, device=self.low.device)).cpu().numpy()

    def flat(self, stored: Tensor) -> Tensor:
        """Return stored actions as a policy sees them: [batch] if Discrete, else [batch, size]."""
        return stored.reshape(-1, self.size) if self.shape or self.continuous else stored
