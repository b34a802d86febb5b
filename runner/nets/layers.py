"""Fully connected networks, alone or as an ensemble."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from runner.core.errors import UsageError
from runner.core.memory import check_fits
from runner.nets.encoders import Obs

_MOST_WEIGHTS = 500_000_000
Activation = Literal["relu", "tanh", "elu", "gelu", "silu", "leaky_relu", "mish"]
ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "leaky_relu": nn.LeakyReLU,
    "mish": nn.Mish,
}


class EnsembleLinear(nn.Module):
    """Independent linear layers in one product: [members,] batch, in -> members, batch, out."""

    def __init__(self, inputs: int, outputs: int, members: int) -> None:
        super().__init__()
        bound = 1 / math.sqrt(inputs)  # as in nn.Linear
        self.weight = nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(members, 1, outputs).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x.expand(len(self.weight), -1, -1), self.weight)


class EnsembleLayerNorm(nn.Module):
    """A layer norm with a scale and a shift for each member of an ensemble."""

    def __init__(self, size: int, members: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(members, 1, size))
        self.bias = nn.Parameter(torch.zeros(members, 1, size))

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.layer_norm(x, x.shape[-1:]) * self.weight + self.bias


class Members(nn.ModuleList):
    """An ensemble of any modules, run one after another: batch, in -> members, batch, out."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([member(x) for member in self])


def check_weight_count(sizes: Sequence[int], members: int | None) -> None:
    """Refuse linear layers between these sizes, before any is made, if they are too large."""
    count = (members or 1) * sum(inputs * size for inputs, size in itertools.pairwise(sizes))
    what, cure = f"A network of {count:,} weights", "Lower policy.hidden_sizes."
    if count > _MOST_WEIGHTS:
        raise UsageError(f"{what} is past the limit of {_MOST_WEIGHTS:,}. {cure}")
    check_fits(4 * count, what, cure)


def linear_layer(
    inputs: int, size: int, *, members: int | None, single: Callable[[int, int], nn.Module]
) -> nn.Module:
    """Return an ensemble's linear layer, or without `members` the one that `single` makes."""
    return EnsembleLinear(inputs, size, members) if members else single(inputs, size)


def norm_layer(size: int, members: int | None) -> nn.Module:
    """Return a layer norm, for an ensemble if there are `members`."""
    return EnsembleLayerNorm(size, members) if members else nn.LayerNorm(size)


def activated(activation: Activation, dropout: float) -> nn.Module:
    """Return the activation and any dropout as one layer, which keeps the weights' names."""
    layer = ACTIVATIONS[activation]()
    return nn.Sequential(layer, nn.Dropout(dropout)) if dropout else layer


def mlp(
    sizes: Sequence[int],
    outputs: int | None,
    activation: Activation,
    *,
    layer_norm: bool = False,
    dropout: float = 0.0,
    members: int | None = None,
    single: Callable[[int, int], nn.Module] = nn.Linear,
) -> nn.Sequential:
    """Return a stack of linear layers and activations.

    `sizes` are the input's and the hidden layers'. Without `outputs`, it ends at the last.
    """
    linear = functools.partial(linear_layer, members=members, single=single)
    check_weight_count([*sizes, outputs or 0], members)
    stack = nn.Sequential()
    for inputs, size in itertools.pairwise(sizes):
        stack.append(linear(inputs, size))
        if layer_norm:
            stack.append(norm_layer(size, members))
        stack.append(activated(activation, dropout))
    return stack if outputs is None else stack.append(linear(sizes[-1], outputs))


class Dueling(nn.Module):
    """A stream for the state's value and one for the actions' advantages (Wang et al., 2016).

    Each action has as many outputs as `value` gives, and they lie together.
    """

    def __init__(self, value: nn.Module, advantage: nn.Module) -> None:
        super().__init__()
        self.value, self.advantage = value, advantage

    def forward(self, x: Tensor) -> Tensor:
        value: Tensor = self.value(x).unsqueeze(-2)
        advantage: Tensor = self.advantage(x).unflatten(-1, (-1, value.shape[-1]))
        return (value + advantage - advantage.mean(-2, keepdim=True)).flatten(-2)


def init_orthogonal(module: nn.Module, gain: float) -> None:
    """Give each linear layer orthogonal weights of this gain, and biases of 0."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            nn.init.orthogonal_(layer.weight, gain)
            nn.init.zeros_(layer.bias)


class Network(nn.Module):
    """An encoder and the layers after it, which also get the action where one is given."""

    __call__: Callable[..., Tensor]

    def __init__(
        self, encoder: nn.Module, layers: nn.Sequential, size: int, inputs: int | None = None
    ) -> None:
        super().__init__()
        self.encoder, self.layers = encoder, layers
        self.size = size  # of the output
        self.inputs = inputs  # of the layers, where that is known

    def forward(self, obs: Obs, action: Tensor | None = None) -> Tensor:
        features = self.encoder(obs)
        out: Tensor = self.layers(features if action is None else torch.cat([features, action], -1))
        return out

    def on_many(self, obs: Obs, actions: Tensor) -> Tensor:
        """Map actions [n, batch or 1, size] to [members,] n, batch, outputs on one encoding."""
        features = self.encoder(obs).expand(actions.shape[0], -1, -1)
        inputs = torch.cat([features, actions.expand(-1, features.shape[1], -1)], -1)
        return torch.unflatten(self.layers(inputs.flatten(0, 1)), -2, (actions.shape[0], -1))

    def jointly(self, *pairs: tuple[Obs, Tensor]) -> tuple[Tensor, ...]:
        """Map batches of observations and actions, which pass through the layers as one batch."""
        inputs = [torch.cat([self.encoder(obs), action], -1) for obs, action in pairs]
        outputs: Tensor = self.layers(torch.cat(inputs))
        return outputs.chunk(len(pairs), -2)

    def first_member(self, obs: Obs, action: Tensor) -> Tensor:
        """Return [1, batch, outputs] of an ensemble's first member, without the others' work."""
        if isinstance(members := self.layers[0], Members):
            alone: Tensor = members[0](torch.cat([self.encoder(obs), action], -1))
            return alone[None]
        first = {name: part[:1] for name, part in self.layers.named_parameters("layers")}
        out: Tensor = torch.func.functional_call(self, first, (obs, action))
        return out

    def with_head(self, head: nn.Sequential, size: int) -> "Network":
        """Return a network of the same modules, followed by `head`, which has `size` outputs."""
        return Network(self.encoder, self.layers + head, size)

    def init_layers(self, gain: float) -> None:
        """Draw the weights after the encoder anew, as orthogonal matrices."""
        init_orthogonal(self.layers, gain)

    def init_output(self, bound: float) -> None:
        """Draw the last layer's weights anew, uniformly within ±`bound`."""
        for parameter in self.layers[-1].parameters():
            nn.init.uniform_(parameter, -bound, bound)
