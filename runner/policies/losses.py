"""Losses and targets that several algorithms use, as pure functions that assert their shapes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from runner.core.errors import UsageError
from runner.policies.base import Batch


def assert_shape(shape: Sequence[int], **tensors: Tensor) -> None:
    """Refuse any of the named tensors that has another shape. Once traced, this costs nothing."""
    for name, tensor in tensors.items():
        if tensor.shape != tuple(shape):
            raise UsageError(
                f"A loss got {name} of the shape {list(tensor.shape)}, and needs {list(shape)}. "
                "Broadcasting would mix the batch's rows."
            )


def bootstrap(batch: Batch, next_value: Tensor) -> Tensor:
    """Return r + discount * next_value, for one value in each row or for [batch, n] quantiles."""
    assert_shape((len(batch.reward), *next_value.shape[1:2]), next_value=next_value)
    if next_value.dim() == 2:
        return batch.reward[:, None] + batch.discount[:, None] * next_value
    return batch.reward + batch.discount * next_value


def mean_squared_error(value: Tensor, target: Tensor) -> Tensor:
    """Return the mean of (value - target)²."""
    assert_shape(value.shape, target=target)
    return (value - target).square().mean()


def weighted_likelihood_loss(log_prob: Tensor, weight: Tensor) -> Tensor:
    """Return -E[log π(a|s) * weight]. With advantages as weights, it gives the policy gradient."""
    assert_shape(weight.shape, log_prob=log_prob)
    return -(log_prob * weight).mean()


def huber(error: Tensor, delta: float = 1.0) -> Tensor:
    """Return the Huber loss of each error: half its square up to `delta`, and linear beyond."""
    clipped = error.detach().clamp(-delta, delta)
    return clipped * (error - 0.5 * clipped)


def midpoints(count: int) -> Tensor:
    """Return the middles of `count` equal parts of [0, 1]."""
    return (torch.arange(count) + 0.5) / count


def quantile_loss(quantiles: Tensor, fractions: Tensor, samples: Tensor, smooth: bool) -> Tensor:
    """Return each row's quantile regression loss (Dabney et al., 2018), with Huber's if `smooth`.

    `quantiles` [..., batch, n] are the estimates at `fractions`, and `samples` [batch, m] the
    targets. The loss is the sum over the quantiles of the mean over the samples.
    """
    assert_shape((*quantiles.shape[-2:-1], samples.shape[-1]), samples=samples)
    error = samples.unsqueeze(-2) - quantiles.unsqueeze(-1)
    fractions = fractions.unsqueeze(-1)
    weight = torch.where(error < 0, 1 - fractions, fractions)
    return (weight * (huber(error) if smooth else error.abs())).sum((-2, -1)) / samples.shape[-1]


def project(returns: Tensor, probs: Tensor, support: Tensor) -> Tensor:
    """Project the target distribution onto the support (Bellemare et al., 2017, eq. 7)."""
    assert_shape(probs.shape, returns=returns)
    low, high, last = support[0], support[-1], len(support) - 1
    place = ((returns - low) / (high - low) * last).clamp(0, last)
    below = place.floor().clamp(max=last - 1)
    upper, index = probs * (place - below), below.long()
    shares = torch.zeros_like(probs).scatter_add(-1, index, probs - upper)
    return shares.scatter_add(-1, index + 1, upper)


def categorical_loss(log_probs: Tensor, target: Tensor) -> Tensor:
    """Return each row's KL divergence of [..., batch, atoms] from the `target` distribution.

    It has the cross-entropy's gradient, and is 0 for a perfect fit, as a priority should be.
    """
    assert_shape(log_probs.shape[-2:], target=target)
    return (target * (target.clamp(min=1e-30).log() - log_probs)).sum(-1)
