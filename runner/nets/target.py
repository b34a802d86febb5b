"""Target networks."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from runner.nets.layers import Network


class Target(nn.Module):
    """A frozen copy of a network, always in eval mode, which `follow` moves toward it."""

    __call__: Callable[..., Tensor]

    def __init__(self, source: nn.Module) -> None:
        super().__init__()
        self.network = copy.deepcopy(source).requires_grad_(False)
        self._pairs = list(zip(self.network.parameters(), source.parameters(), strict=True))
        # By name, since a module may assign to its buffer.
        self._buffers_by_name = [
            (mine, theirs, name)
            for mine, theirs in zip(self.network.modules(), source.modules(), strict=True)
            for name, _ in mine.named_buffers(recurse=False)
        ]
        self.eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, *args: Any) -> Any:
        return self.network(*args)

    def on_many(self, obs: Any, actions: Tensor) -> Tensor:
        """Call the copy's `Network.on_many`."""
        return cast(Network, self.network).on_many(obs, actions)

    def follow(self, tau: Tensor) -> None:
        """Move the weights by the share `tau`. Buffers are no weights, and are copied."""
        with torch.no_grad():
            for mine, theirs in self._pairs:
                mine.lerp_(theirs, tau) if mine.is_floating_point() else mine.copy_(theirs)
            for own, source, name in self._buffers_by_name:
                getattr(own, name).copy_(getattr(source, name))


def modules_outside_targets(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the module and those inside it, but for any Target and its parts."""
    if not isinstance(module, Target):
        yield module
        for child in module.children():
            yield from modules_outside_targets(child)
