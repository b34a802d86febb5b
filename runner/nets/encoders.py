"""From a batch of observations to a batch of feature vectors."""

from typing import Any, TypeAlias

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from runner.engine.mirror import Mirror
from runner.spaces import Space, leaves, pick, record_type

# A tensor, or for Dict and Tuple spaces nested dicts of tensors. The first dimension is the batch.
Obs: TypeAlias = Any


class OneHot(nn.Module):
    """For Discrete and MultiDiscrete, with any `start`."""

    values: Tensor
    columns: Tensor

    def __init__(self, sizes: Any, starts: Any) -> None:
        super().__init__()
        sizes, starts = np.ravel(sizes), np.ravel(starts)
        values = [start + np.arange(size) for start, size in zip(starts, sizes, strict=True)]
        columns = np.repeat(np.arange(len(sizes)), sizes)
        self.register_buffer("values", torch.tensor(np.concatenate(values)), persistent=False)
        self.register_buffer("columns", torch.tensor(columns), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        repeated = x.reshape(x.shape[0], -1).gather(1, self.columns.expand(x.shape[0], -1))
        return (repeated == self.values).float()


class Flat(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.reshape(x.shape[0], -1).float()


class Encoder(nn.Module):
    """The default: each part of the observation as its space suggests, side by side."""

    def __init__(self, observation_space: Space) -> None:
        super().__init__()
        self._paths, parts = zip(*leaves(observation_space), strict=True)
        self.parts = nn.ModuleList(map(_leaf_encoder, parts))

    def forward(self, obs: Obs) -> Tensor:
        pairs = zip(self._paths, self.parts, strict=True)
        features: list[Tensor] = [part(pick(obs, path)) for path, part in pairs]
        return features[0] if len(features) == 1 else torch.cat(features, -1)


def _leaf_encoder(space: Space) -> nn.Module:
    if isinstance(space, spaces.Discrete):
        return OneHot(space.n, space.start)
    if isinstance(space, spaces.MultiDiscrete):
        return OneHot(space.nvec, space.start)
    return Flat()


def feature_size(encoder: nn.Module, observation_space: Space) -> int:
    """Found by a trial, so that an encoder need not declare it."""
    blank = np.zeros(2, record_type(observation_space))
    for path, leaf in leaves(observation_space):
        pick(blank, path)[...] = getattr(leaf, "start", 0)
    with torch.no_grad():
        features = encoder.eval()(Mirror(blank, torch.get_default_device()).tensors)
    if features.dim() != 2 or len(features) != 2:
        raise ValueError(f"the encoder must return [batch, features], not {list(features.shape)}")
    return int(features.shape[1])
