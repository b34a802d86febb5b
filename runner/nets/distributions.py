"""Distributions over actions. Unlike torch's, they take their noise from a given stream."""

import copy
import math
from collections.abc import Sequence
from typing import Protocol, Self

import torch
from torch import Tensor
from torch.nn.functional import softplus

from runner.core.noise import Noise

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Distribution(Protocol):
    """A distribution over actions for each row of a batch."""

    def sample(self, noise: Noise | None) -> Tensor:
        """Draw an action for each row. Without noise, return the most likely one."""

    def log_prob(self, action: Tensor) -> Tensor:
        """Return the log-probability of each row's action."""

    def entropy(self) -> Tensor:
        """Return each row's entropy."""

    def kl(self, other: Self) -> Tensor:
        """Return each row's KL(self || other)."""

    def frozen(self) -> Self:
        """Return a copy without gradients, which later changes to the weights leave as it is."""


class GlobalNoise(Noise):
    """Draws from torch's global generator, which each test seeds and afterwards puts back."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, device=self._device)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, device=self._device)


def select(values: Tensor, index: Tensor) -> Tensor:
    """Return values[..., index], with one index per row."""
    return values.gather(-1, index.unsqueeze(-1)).squeeze(-1)


def select_row(values: Tensor, index: Tensor) -> Tensor:
    """Return each row's values for one action: from [batch, actions, n] to [batch, n]."""
    return values.gather(1, index[:, None, None].expand(-1, 1, values.shape[-1])).squeeze(1)


class Categorical:
    """A distribution over Discrete actions, from logits."""

    def __init__(self, logits: Tensor) -> None:
        self.log_probs = logits.log_softmax(-1)

    def sample(self, noise: Noise | None) -> Tensor:
        if noise is None:
            return self.log_probs.argmax(-1)
        # The Gumbel-max trick. A draw of 0 would give -inf, and could let a masked action win.
        uniform = noise.uniform(*self.log_probs.shape).clamp(min=1e-20)
        return (self.log_probs - (-uniform.log()).log()).argmax(-1)

    def log_prob(self, action: Tensor) -> Tensor:
        return select(self.log_probs, action)

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(-1)

    def kl(self, other: Self) -> Tensor:
        return (self.log_probs.exp() * (self.log_probs - other.log_probs)).sum(-1)

    def frozen(self) -> Self:
        twin = copy.copy(self)
        twin.log_probs = self.log_probs.detach()
        return twin


class MultiCategorical:
    """Independent choices, whose logits lie side by side."""

    def __init__(self, logits: Tensor, sizes: Sequence[int]) -> None:
        self.parts = [Categorical(part) for part in logits.split(list(sizes), -1)]

    def sample(self, noise: Noise | None) -> Tensor:
        return torch.stack([part.sample(noise) for part in self.parts], -1)

    def log_prob(self, action: Tensor) -> Tensor:
        return torch.stack([p.log_prob(action[..., n]) for n, p in enumerate(self.parts)]).sum(0)

    def entropy(self) -> Tensor:
        return torch.stack([part.entropy() for part in self.parts]).sum(0)

    def kl(self, other: Self) -> Tensor:
        return torch.stack([p.kl(q) for p, q in zip(self.parts, other.parts, strict=True)]).sum(0)

    def frozen(self) -> Self:
        twin = copy.copy(self)
        twin.parts = [part.frozen() for part in self.parts]
        return twin


class Gaussian:
    """A normal distribution with a diagonal covariance. Its samples carry gradients."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean, self.log_std = mean, log_std

    def sample(self, noise: Noise | None) -> Tensor:
        if noise is None:
            return self.mean
        return self.mean + noise.normal(*self.mean.shape) * self.log_std.exp()

    def log_prob(self, action: Tensor) -> Tensor:
        z = (action - self.mean) * (-self.log_std).exp()
        return (-0.5 * z.square() - self.log_std - _LOG_ROOT_TWO_PI).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_std.expand_as(self.mean) + (0.5 + _LOG_ROOT_TWO_PI)).sum(-1)

    def kl(self, other: Self) -> Tensor:
        log_ratio = self.log_std - other.log_std
        z = (self.mean - other.mean) * (-other.log_std).exp()
        return (0.5 * ((2 * log_ratio).exp() + z.square() - 1) - log_ratio).sum(-1)

    def frozen(self) -> Self:
        twin = copy.copy(self)
        twin.mean = self.mean.detach()
        twin.log_std = self.log_std.detach().clone()  # it may be a weight
        return twin

    def squashed_sample(self, noise: Noise) -> tuple[Tensor, Tensor]:
        """Return tanh of a sample, and its log-density (Haarnoja et al., 2018, appendix C)."""
        z = noise.normal(*self.mean.shape)
        raw = self.mean + z * self.log_std.exp()
        # log(1 - tanh²), in a form that stays finite where tanh saturates
        log_slope = 2 * (math.log(2) - raw - softplus(-2 * raw))
        return raw.tanh(), (-0.5 * z.square() - self.log_std - _LOG_ROOT_TWO_PI - log_slope).sum(-1)


class Hybrid:
    """Independent choices and amounts. In an action the choices come first, as whole floats."""

    def __init__(self, choices: MultiCategorical, amounts: Gaussian) -> None:
        self.choices, self.amounts = choices, amounts

    def sample(self, noise: Noise | None) -> Tensor:
        return torch.cat([self.choices.sample(noise).float(), self.amounts.sample(noise)], -1)

    def log_prob(self, action: Tensor) -> Tensor:
        chosen, amounts = action.tensor_split([len(self.choices.parts)], -1)
        return self.choices.log_prob(chosen.long()) + self.amounts.log_prob(amounts)

    def entropy(self) -> Tensor:
        return self.choices.entropy() + self.amounts.entropy()

    def kl(self, other: Self) -> Tensor:
        return self.choices.kl(other.choices) + self.amounts.kl(other.amounts)

    def frozen(self) -> Self:
        return type(self)(self.choices.frozen(), self.amounts.frozen())
