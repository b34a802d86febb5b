"""Layers that explore through noise in their weights (Fortunato et al., 2018)."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from runner.core.noise import Noise


class NoisyLinear(nn.Linear):
    """A plain layer, but inside `perturbed`, where each call draws factorised Gaussian noise."""

    def __init__(self, inputs: int, outputs: int, std: float) -> None:
        super().__init__(inputs, outputs)
        self.weight_std = nn.Parameter(torch.full((outputs, inputs), std / math.sqrt(inputs)))
        self.bias_std = nn.Parameter(torch.full((outputs,), std / math.sqrt(inputs)))
        self.noise: Noise | None = None

    def forward(self, input: Tensor) -> Tensor:
        if self.noise is None:
            return super().forward(input)
        draws = self.noise.normal(self.in_features + self.out_features)
        before, after = (draws.sign() * draws.abs().sqrt()).split(self.weight.shape[::-1])
        weight = self.weight + self.weight_std * (after[:, None] * before)
        return nn.functional.linear(input, weight, self.bias + self.bias_std * after)


@contextmanager
def perturbed(layers: Sequence[NoisyLinear], noise: Noise | None) -> Iterator[None]:
    """Let the layers draw from `noise` inside the block.

    The layers keep no draw afterwards, so there is none to save or to leak into a test.
    """
    for layer in layers:
        layer.noise = noise
    try:
        yield
    finally:
        for layer in layers:
            layer.noise = None
