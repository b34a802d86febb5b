"""A network for the whole quantile function of each action's return (Dabney et al., 2018)."""

import math

import torch
from torch import Tensor, nn

from runner.nets.layers import Network


class ImplicitQuantiles(nn.Module):
    """The trunk's features, scaled by an embedding of the fraction, go through the head."""

    frequencies: Tensor

    def __init__(self, trunk: Network, head: nn.Module, num_cosines: int) -> None:
        super().__init__()
        self.trunk, self.head = trunk, head
        self.embedding = nn.Linear(num_cosines, trunk.size)
        self.register_buffer("frequencies", math.pi * torch.arange(num_cosines), persistent=False)

    def forward(self, features: Tensor, fractions: Tensor) -> Tensor:
        """Map the trunk's features and fractions [batch, n] or [n] to [batch, actions, n]."""
        phi = self.embedding((fractions.unsqueeze(-1) * self.frequencies).cos()).relu()
        quantiles: Tensor = self.head(features.unsqueeze(1) * phi)
        return quantiles.transpose(1, 2)
