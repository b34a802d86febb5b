"""The residual convolutions of IMPALA (Espeholt et al., 2018), as an encoder for images."""

from torch import nn

from runner.core.spaces import Space
from runner.nets.bodies import Skip
from runner.nets.encoders import Encoder, Pixels

_FILTERS, _BLOCKS = (16, 32, 32), 2


def _convolutions(channels: int, side: int) -> nn.Sequential:
    """Return three stages, each of which halves the sides. So any side will do."""
    layers = nn.Sequential()
    for filters in _FILTERS:
        layers.extend([nn.Conv2d(channels, filters, 3, padding=1), nn.MaxPool2d(3, 2, padding=1)])
        for _ in range(_BLOCKS):
            first, second = (nn.Conv2d(filters, filters, 3, padding=1) for _ in range(2))
            layers.append(Skip(nn.ReLU(), first, nn.ReLU(), second))
        channels = filters
    return layers.append(nn.ReLU())


def impala_encoder(observation_space: Space) -> Encoder:
    """Return the default encoder, with these convolutions for its images."""
    encoder = Encoder(observation_space, _convolutions)
    if not any(isinstance(part, Pixels) for part in encoder.parts):
        raise ValueError(
            f"encoder=impala is for images, and a network that sees {observation_space} has none."
        )
    return encoder
