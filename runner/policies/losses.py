"""Small pure losses that several algorithms use."""

import torch
from torch import Tensor

from runner.errors import UsageError


def huber(error: Tensor, delta: float = 1.0) -> Tensor:
    """Half the square up to `delta`, and linear beyond it."""
    clipped = error.detach().clamp(-delta, delta)
    return clipped * (error - 0.5 * clipped)


def midpoints(count: int) -> Tensor:
    """The middles of `count` equal parts of [0, 1]."""
    return (torch.arange(count) + 0.5) / count


def quantile_loss(quantiles: Tensor, fractions: Tensor, samples: Tensor, smooth: bool) -> Tensor:
    """Quantile regression (Dabney et al., 2018), with the Huber loss if `smooth`.

    `quantiles` [..., n] are the estimates at `fractions`, and `samples` [..., m] the targets.
    The result is the sum over the quantiles of the mean over the samples.
    """
    error = samples.unsqueeze(-2) - quantiles.unsqueeze(-1)
    fractions = fractions.unsqueeze(-1)
    weight = torch.where(error < 0, 1 - fractions, fractions)
    return (weight * (huber(error) if smooth else error.abs())).sum((-2, -1)) / samples.shape[-1]


def check_rows(name: str, values: Tensor, rows: Tensor) -> None:
    """Refuse `values` unless it has one number for each of the `rows`, as it might broadcast."""
    if values.shape != rows.shape:
        raise UsageError(
            f"{name} has the shape {list(values.shape)}, and must have one number for each of "
            f"the batch's rows: {list(rows.shape)}."
        )
