"""Target networks."""

import copy
from typing import Any

import torch
from torch import Tensor, nn


class Target(nn.Module):
    """A frozen copy of a network, which `follow` moves toward it."""

    def __init__(self, source: nn.Module) -> None:
        super().__init__()
        self.network = copy.deepcopy(source).requires_grad_(False)
        self._pairs = [
            (mine, theirs)
            for mine, theirs in zip(_tensors(self.network), _tensors(source), strict=True)
            if mine.is_floating_point()
        ]

    def forward(self, *args: Any) -> Any:
        return self.network(*args)

    def follow(self, tau: Tensor) -> None:
        """A `tau` of 1 makes an exact copy."""
        with torch.no_grad():
            for mine, theirs in self._pairs:
                mine.lerp_(theirs, tau)


def _tensors(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]
