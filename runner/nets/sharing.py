"""An encoder that serves several networks, or that is kept from part of an observation."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from runner.core.spaces.hiding import Path, without
from runner.nets.encoders import Obs


class Shared(nn.Module):
    """An encoder that several networks train together."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        self._known: list[tuple[Obs, Tensor]] | None = None

    @contextmanager
    def once(self) -> Iterator[None]:
        """Encode each batch only once inside the block, where no weight may change."""
        self._known = []
        try:
            yield
        finally:
            self._known = None

    def forward(self, obs: Obs) -> Tensor:
        for seen, features in self._known or ():
            if seen is obs:
                return features
        encoded: Tensor = self.encoder(obs)
        if self._known is not None:
            self._known.append((obs, encoded))
        return encoded


class Borrowed(nn.Module):
    """Another network's encoder. No gradient reaches it from here, and `optimize` passes it by."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, obs: Obs) -> Tensor:
        with torch.no_grad():
            features: Tensor = self.encoder(obs)
        return features


class Blinkered(nn.Module):
    """Gives an encoder the observation without some entries."""

    def __init__(self, encoder: nn.Module, hidden: Collection[Path]) -> None:
        super().__init__()
        self.encoder, self._hidden = encoder, hidden

    def forward(self, obs: Obs) -> Tensor:
        features: Tensor = self.encoder(without(obs, self._hidden))
        return features


def own_parameters(module: nn.Module) -> list[nn.Parameter]:
    """Return a module's parameters, in their usual order, less those that it only borrows."""
    if isinstance(module, Borrowed):
        return []
    if not any(isinstance(each, Borrowed) for each in module.modules()):
        return list(module.parameters())
    inner = (parameter for child in module.children() for parameter in own_parameters(child))
    return [*module.parameters(recurse=False), *inner]
