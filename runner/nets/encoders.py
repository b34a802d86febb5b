"""From a batch of observations to a batch of feature vectors."""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from runner.core import trees
from runner.core.spaces import Array, Space, children, leaves, pick
from runner.core.spaces.masks import UNMASKED
from runner.core.spaces.padding import ITEMS, PRESENT, is_padded
from runner.core.spaces.records import record_type
from runner.engine.mirror import Mirror

# A tensor, or for Dict and Tuple spaces nested dicts of tensors. The first dimension is the batch.
Obs: TypeAlias = Any
# From an image's channels and its shorter side to the layers for it.
Convolutions: TypeAlias = Callable[[int, int], nn.Sequential]
# From a part of an observation to a module for it, or to None for the default one.
PartEncoder: TypeAlias = Callable[[Space], nn.Module | None]

# Filters, kernel and stride. The first is from Mnih et al., 2015, and needs 36 pixels a side.
_LARGE_CONVS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_MEDIUM_CONVS = ((16, 4, 2), (32, 3, 2))
_SMALL_CONVS = ((16, 3, 1), (32, 3, 1))
_LARGE_SIDE, _MEDIUM_SIDE, _SMALL_SIDE = 36, 16, 5
_ITEM_FEATURES = 64


class OneHot(nn.Module):
    """Encodes Discrete and MultiDiscrete values as one-hot vectors, whatever their `start`."""

    values: Tensor
    columns: Tensor

    def __init__(self, sizes: Any, starts: Any) -> None:
        super().__init__()
        sizes, starts = np.ravel(sizes), np.ravel(starts).astype(np.int64)
        values = [start + np.arange(size) for start, size in zip(starts, sizes, strict=True)]
        columns = np.repeat(np.arange(len(sizes)), sizes.astype(np.int64))
        self.register_buffer("values", torch.tensor(np.concatenate(values)), persistent=False)
        self.register_buffer("columns", torch.tensor(columns), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        flat = x.reshape(x.shape[0], -1).long()
        repeated = flat.gather(1, self.columns.expand(x.shape[0], -1))
        return (repeated == self.values).float()


class Flat(nn.Module):
    """Flattens an observation into floats.

    Bytes are brought to [0, 1], unless a normalizer has made floats of them.
    """

    def __init__(self, space: Space) -> None:
        super().__init__()
        self._most = max(1, int(getattr(space, "high", np.ones(1)).max(initial=1).clip(max=255)))

    def forward(self, x: Tensor) -> Tensor:
        flat = x.reshape(x.shape[0], -1).float()
        return flat / self._most if x.dtype == torch.uint8 else flat


def _channels_last(shape: tuple[int, ...]) -> bool:
    """Of the last three axes, the sides are the two that are equal, or else the longest."""
    if len(shape) < 3:
        return False
    first, middle, last = shape[-3:]
    if (first == middle) != (middle == last):
        return first == middle
    return last < first


def sides_of(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the height and the width of an image of this shape."""
    return shape[-3:-1] if _channels_last(shape) else shape[-2:]


def _plain_convolutions(channels: int, side: int) -> nn.Sequential:
    medium_or_small = _MEDIUM_CONVS if side >= _MEDIUM_SIDE else _SMALL_CONVS
    layers = nn.Sequential()
    for filters, kernel, stride in _LARGE_CONVS if side >= _LARGE_SIDE else medium_or_small:
        conv = nn.Conv2d(channels, filters, kernel, stride)
        nn.init.orthogonal_(conv.weight, math.sqrt(2))
        nn.init.zeros_(conv.bias)  # type: ignore[arg-type]
        layers.extend([conv, nn.ReLU()])
        channels = filters
    return layers


class Pixels(nn.Module):
    """Convolutions over an image in either channel order. Stacked frames are further channels."""

    def __init__(
        self,
        space: spaces.Box,
        convolutions: Convolutions = _plain_convolutions,
        *,
        channels_last: bool = False,  # even if the shape suggests otherwise
    ) -> None:
        super().__init__()
        self._channels_last = channels_last or _channels_last(space.shape)
        self._sides = space.shape[-3:-1] if channels_last else sides_of(space.shape)
        self._most = max(1, int(space.high.max())) if space.dtype == np.uint8 else 1
        channels = math.prod(space.shape) // math.prod(self._sides)
        self.layers = convolutions(channels, min(self._sides))

    def forward(self, x: Tensor) -> Tensor:
        images = (x.movedim(-1, -3) if self._channels_last else x).contiguous()
        scaled = images.reshape(x.shape[0], -1, *self._sides).float() / self._most
        features: Tensor = self.layers(scaled)
        return features.flatten(1)


class Items(nn.Module):
    """A padded Sequence: one network for every item, pooled over those that are present."""

    places: Tensor

    def __init__(self, space: spaces.Dict) -> None:
        super().__init__()
        (length,) = space[PRESENT].shape or ()
        item = _one_of(space[ITEMS])
        self.item = Encoder(item)
        self.layers = nn.Sequential(
            nn.Linear(feature_size(self.item, item) + 1, _ITEM_FEATURES),
            nn.ReLU(),
            nn.Linear(_ITEM_FEATURES, _ITEM_FEATURES),
            nn.ReLU(),
        )
        self.register_buffer("places", torch.arange(1.0, length + 1), persistent=False)

    def forward(self, obs: Obs) -> Tensor:
        present = obs[PRESENT].float()
        count = present.sum(1, keepdim=True)
        divisor = count.clamp(min=1)
        merged = trees.mapped(Tensor, lambda part: part.flatten(0, 1), obs[ITEMS])
        items = self.item(merged).reshape(*present.shape, -1)
        placed = torch.cat([items, (self.places / divisor).unsqueeze(-1)], -1)
        features = self.layers(placed) * present.unsqueeze(-1)
        return torch.cat([features.sum(1) / divisor, features.amax(1), (1 + count).log()], -1)


def _one_of(stacked: Space) -> Space:
    """A space that is encoded as one entry of the stack is."""
    if parts := children(stacked):
        return spaces.Dict({key: _one_of(part) for key, part in parts.items()})
    if isinstance(stacked, spaces.MultiDiscrete):
        return spaces.MultiDiscrete(stacked.nvec[:1], start=stacked.start[:1])
    assert isinstance(stacked, spaces.Box)
    low, high = np.asarray(stacked.low[0]), np.asarray(stacked.high[0])
    return spaces.Box(low, high, dtype=stacked.dtype)


class Encoder(nn.Module):
    """The default: each part of the observation as its space suggests, side by side."""

    def __init__(
        self,
        observation_space: Space,
        convolutions: Convolutions = _plain_convolutions,
        *,
        special: PartEncoder = lambda space: None,
    ) -> None:
        super().__init__()

        def encode(leaf: Space) -> nn.Module:
            return special(leaf) or _leaf_encoder(leaf, convolutions)

        self._paths, parts = zip(*_parts(observation_space, (), encode), strict=True)
        self.parts = nn.ModuleList(parts)

    def forward(self, obs: Obs) -> Tensor:
        pairs = zip(self._paths, self.parts, strict=True)
        features: list[Tensor] = [part(pick(obs, path)) for path, part in pairs]
        return features[0] if len(features) == 1 else torch.cat(features, -1)


def _parts(
    space: Space, path: tuple[str, ...], encode: Callable[[Space], nn.Module]
) -> Iterator[tuple[tuple[str, ...], nn.Module]]:
    if is_padded(space):
        yield path, Items(space)
    elif inner := children(space):
        for key, part in inner.items():
            yield from _parts(part, (*path, key), encode)
    else:
        yield path, encode(space)


def _leaf_encoder(space: Space, convolutions: Convolutions) -> nn.Module:
    if isinstance(space, spaces.Discrete):
        return OneHot(space.n, space.start)
    if isinstance(space, spaces.MultiDiscrete):
        return OneHot(space.nvec, space.start)
    if isinstance(space, spaces.Box):
        # Other numbers count as a picture only where they could hardly be a table.
        axes, side = (2, _SMALL_SIDE) if space.dtype == np.uint8 else (3, _MEDIUM_SIDE)
        if len(space.shape) >= axes and min(sides_of(space.shape)) >= side:
            return Pixels(space, convolutions)
    return Flat(space)


class Unmasked(nn.Module):
    """Gives an encoder the env's own observation, without the mask that is stored beside it."""

    def __init__(self, make_encoder: Callable[[Space], nn.Module], space: spaces.Dict) -> None:
        super().__init__()
        self.encoder = make_encoder(space[UNMASKED])

    def forward(self, obs: Obs) -> Tensor:
        features: Tensor = self.encoder(obs[UNMASKED])
        return features


def blank_observations(space: Space, count: int) -> Array:
    """Return records of zeros, or of a discrete part's first value, to try a network on."""
    blank = np.zeros(count, record_type(space))
    for path, leaf in leaves(space):
        pick(blank, path)[...] = getattr(leaf, "start", 0)
    return blank


def feature_size(encoder: nn.Module, observation_space: Space) -> int:
    """Return the size of an encoder's output, from a trial, so that it need not declare it."""
    blank = blank_observations(observation_space, 2)
    with torch.no_grad():
        encoder.eval()  # a module's own train() need not return it
        features = encoder(Mirror(blank, torch.get_default_device()).tensors)
    if features.dim() != 2 or len(features) != 2:
        raise ValueError(f"the encoder must return [batch, features], not {list(features.shape)}")
    return int(features.shape[1])
