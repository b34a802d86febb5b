"""What follows a network's encoder, other than a plain stack of layers."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from runner.nets.layers import (
    Activation,
    Members,
    activated,
    check_weight_count,
    linear_layer,
    norm_layer,
)

_EXPANSION = 4


class Skip(nn.Sequential):
    """Adds its input to what its layers make of it."""

    def forward(self, input: Tensor) -> Tensor:
        change: Tensor = super().forward(input)  # type: ignore[no-untyped-call]
        return input + change


def residual(
    sizes: Sequence[int],
    outputs: int | None,
    activation: Activation,
    *,
    dropout: float = 0.0,
    members: int | None = None,
    single: Callable[[int, int], nn.Module] = nn.Linear,
) -> nn.Sequential:
    """Return SimBa's body (Lee et al., 2024): a linear layer, residual blocks, and a layer norm.

    `sizes` are the input's, and then the same width for each block.
    """
    inputs, width, *_ = sizes
    blocks = [_EXPANSION * width, width] * len(sizes[1:])
    check_weight_count([inputs, width, *blocks, outputs or 0], members)
    linear = functools.partial(linear_layer, members=members, single=single)
    stack = nn.Sequential(linear(inputs, width))
    for _ in sizes[1:]:
        wider, narrower = linear(width, _EXPANSION * width), linear(_EXPANSION * width, width)
        stack.append(
            Skip(norm_layer(width, members), wider, activated(activation, dropout), narrower)
        )
    stack.append(norm_layer(width, members))
    return stack if outputs is None else stack.append(linear(width, outputs))


def users_body(
    make: Callable[[int], nn.Module], inputs: int, outputs: int | None, members: int | None
) -> tuple[nn.Sequential, int]:
    """Return a user's body, with a linear layer after it if there are `outputs`, and its size."""
    stacks = []
    for _ in range(members or 1):
        size = _output_size(body := make(inputs), inputs)
        stacks.append(nn.Sequential(body, *([nn.Linear(size, outputs)] if outputs else [])))
    return nn.Sequential(Members(stacks)) if members else stacks[0], outputs or size


def _output_size(body: nn.Module, inputs: int) -> int:
    if not isinstance(body, nn.Module):
        raise ValueError(f"a body must be a torch module, and not {body!r}")
    with torch.no_grad():
        body.eval()
        try:
            shape = list(body(torch.zeros(2, inputs)).shape)
        except Exception as error:  # the user's code may raise anything
            raise ValueError(f"a body must map [batch, {inputs}] to a tensor: {error}") from error
    if len(shape) != 2 or shape[0] != 2:
        raise ValueError(f"a body must return [batch, features], not {shape}")
    return int(shape[1])
