"""Asking a network about several actions for each observation."""

from typing import Any

import torch
from torch import Tensor

from runner.nets.encoders import Obs
from runner.nets.layers import Network
from runner.nets.target import Target


def on_many(network: Network | Target, obs: Obs, actions: Tensor) -> Tensor:
    """From actions [n, batch or 1, size] to [members,] n, batch, outputs. `obs` is encoded once."""
    inner: Any = network.network if isinstance(network, Target) else network
    features = inner.encoder(obs).expand(actions.shape[0], -1, -1)
    inputs = torch.cat([features, actions.expand(-1, features.shape[1], -1)], -1)
    out: Tensor = inner.layers(inputs.flatten(0, 1))
    return torch.unflatten(out, -2, (actions.shape[0], -1))
