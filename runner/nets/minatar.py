"""The one convolution of MinAtar's agents (Young and Tian, 2019), as an encoder for small grids."""

from gymnasium import spaces
from torch import nn

from runner.core.spaces import Space
from runner.nets.encoders import Encoder, Pixels, sides_of

_FILTERS, _KERNEL = 16, 3


def _convolution(channels: int, side: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(channels, _FILTERS, _KERNEL), nn.ReLU())


def _grid_encoder(space: Space) -> Pixels | None:
    """Return the convolution for this part of an observation, or None if it is no grid."""
    if isinstance(space, spaces.MultiBinary):
        space = spaces.Box(0, 1, space.shape)
    if not isinstance(space, spaces.Box) or len(space.shape) < 2:
        return None
    if min(sides_of(space.shape)) < _KERNEL:
        return None
    # The shape of a cube does not show where its channels are. Seaquest has ten, and last.
    is_cube = len(space.shape) >= 3 and len(set(space.shape[-3:])) == 1
    return Pixels(space, _convolution, channels_last=is_cube)


def minatar_encoder(observation_space: Space) -> Encoder:
    """Return the default encoder, with this convolution for its grids of any dtype."""
    encoder = Encoder(observation_space, special=_grid_encoder)
    if not any(isinstance(part, Pixels) for part in encoder.parts):
        raise ValueError(
            f"encoder=minatar is for grids with sides of {_KERNEL} or more, and a network that "
            f"sees {observation_space} has none."
        )
    return encoder
