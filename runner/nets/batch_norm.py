"""Batch renormalisation, and the bodies that are built on it."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from runner.core.errors import UsageError
from runner.nets.layers import (
    Activation,
    EnsembleLinear,
    activated,
    check_weight_count,
    linear_layer,
)

_MOMENTUM, _EPSILON = 0.01, 1e-3
_MOST_RATIO, _MOST_SHIFT = 3.0, 5.0  # the paper's r_max and d_max


class BatchRenorm(nn.Module):
    """Batch renormalisation (Ioffe, 2017), for one network or for each member of an ensemble.

    In training it standardises by the batch's statistics. After `warmup` batches it also corrects
    the result toward the running statistics, which eval mode uses alone. None is plain batch norm.
    """

    mean: Tensor
    var: Tensor
    batches: Tensor

    def __init__(self, size: int, members: int | None, warmup: int | None) -> None:
        super().__init__()
        shape, self.warmup = (members, 1, size) if members else (1, size), warmup
        self.weight, self.bias = nn.Parameter(torch.ones(shape)), nn.Parameter(torch.zeros(shape))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("var", torch.ones(shape))
        self.register_buffer("batches", torch.zeros((), dtype=torch.int64))

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return (x - self.mean) * (self.weight * (self.var + _EPSILON).rsqrt()) + self.bias
        if (rows := x.shape[-2]) == 1:
            raise UsageError("Batch norm needs two rows or more. Raise trainer.batch_size.")
        centred = x - (mean := x.mean(-2, keepdim=True))
        var = (centred * centred).sum(-2, keepdim=True) / (rows - 1)
        scale = self.weight * (var + _EPSILON).rsqrt()
        shift: Tensor = self.bias
        if self.warmup is not None:
            ratio, offset = self._corrections(mean.detach(), var.detach(), self.warmup)
            scale, shift = scale * ratio, shift + self.weight * offset
        with torch.no_grad():
            self.mean.lerp_(mean, _MOMENTUM)
            self.var.lerp_(var, _MOMENTUM)
            self.batches.add_(1)
        return centred * scale + shift

    def _corrections(self, mean: Tensor, var: Tensor, warmup: int) -> tuple[Tensor, Tensor]:
        """Return the paper's r and d, which are 1 and 0 during the warm-up."""
        std, is_warm = (self.var + _EPSILON).sqrt(), self.batches > warmup
        ratio = ((var + _EPSILON).sqrt() / std).clamp(1 / _MOST_RATIO, _MOST_RATIO)
        offset = ((mean - self.mean) / std).clamp(-_MOST_SHIFT, _MOST_SHIFT)
        return torch.where(is_warm, ratio, 1), torch.where(is_warm, offset, 0)


def normalized_mlp(
    sizes: Sequence[int],
    outputs: int | None,
    activation: Activation,
    norm: Callable[[int], nn.Module],
    *,
    norm_first: bool,
    dropout: float,
    members: int | None,
) -> nn.Sequential:
    """Return linear layers with a `norm` after each activation, or with `norm_first` before it."""
    check_weight_count([*sizes, outputs or 0], members)
    linear = functools.partial(linear_layer, members=members, single=nn.Linear)
    stack = nn.Sequential()
    for inputs, size in itertools.pairwise(sizes):
        stack.append(linear(inputs, size))
        pair = activated(activation, dropout), norm(size)
        stack.extend(reversed(pair) if norm_first else pair)
    return stack if outputs is None else stack.append(linear(sizes[-1], outputs))


@contextmanager
def batch_statistics(layers: nn.Module, used: bool) -> Iterator[None]:
    """Make the batch norms in `layers` use the batch's statistics, or else their running ones."""
    norms = [each for each in layers.modules() if isinstance(each, BatchRenorm | nn.BatchNorm1d)]
    before = [each.training for each in norms]
    for each in norms:
        each.training = used
    try:
        yield
    finally:
        for each, training in zip(norms, before, strict=True):
            each.training = training


def rescale_units(layers: nn.Sequential) -> None:
    """Scale the incoming weights of each hidden unit to length 1, in place."""
    with torch.no_grad():
        for layer in list(layers)[:-1]:
            if isinstance(layer, nn.Linear | EnsembleLinear):
                weight, axis = layer.weight, -1 if isinstance(layer, nn.Linear) else -2
                weight.mul_(((weight * weight).sum(axis, keepdim=True) + 1e-12).rsqrt())
