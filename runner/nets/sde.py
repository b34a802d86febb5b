"""Generalised state-dependent exploration (Raffin et al., 2021).

An action is μ(s) + z(s) θ, where z are the actor's last hidden features, and each entry of the
noise matrix θ is normal with a learned deviation. An env keeps its θ for many steps, so its noise
is smooth. One action by itself is Gaussian, and that is all that a loss needs. So only the training
collector holds matrices, and hands them to the policy in its `noise`.
"""

from collections.abc import Callable
from typing import Annotated, Literal, TypeAlias

import torch
from pydantic import Field
from torch import Tensor, nn

from runner.core.errors import UsageError
from runner.core.noise import Noise
from runner.core.settings import Count
from runner.nets.actions import ActionMap
from runner.nets.distributions import Gaussian
from runner.nets.encoders import Obs
from runner.nets.layers import Network

Exploration: TypeAlias = Literal["gaussian", "sde"] | None
Period: TypeAlias = Annotated[Count, Field(le=10_000_000)] | None  # a float32 counts it down

_LEAST_VARIANCE = 1e-6  # all of a row's features may be 0


def cut_before_output(network: Network) -> tuple[Callable[[Obs], Tensor], nn.Linear]:
    """Return a function that gives a network's last hidden features, and the layer after them."""
    *hidden, output = network.layers
    if not isinstance(output, nn.Linear):
        raise ValueError("exploration=sde needs an actor that ends in a linear layer.")

    def trunk(obs: Obs) -> Tensor:
        features: Tensor = network.encoder(obs)
        for layer in hidden:
            features = layer(features)
        return features

    return trunk, output


class HeldNoise(Noise):
    """A stream of noise, with each env's matrix of standard normals: [envs, features, actions]."""

    def __init__(self, stream: Noise, matrices: Tensor) -> None:
        self._stream, self._matrices, self._is_used = stream, matrices, False

    def normal(self, *shape: int) -> Tensor:
        return self._stream.normal(*shape)

    def uniform(self, *shape: int) -> Tensor:
        return self._stream.uniform(*shape)

    def offsets(self, features: Tensor, std: Tensor) -> Tensor:
        """Return z θ for each env. θ has today's deviations, as the log-probabilities do."""
        self._is_used = True
        return (features.unsqueeze(-1) * std * self._matrices).sum(-2)

    def check_used(self, policy: nn.Module) -> None:
        """Refuse a policy that has acted without the matrices."""
        if not self._is_used:
            raise UsageError(
                f"policy.exploration=sde would do nothing: {type(policy).__name__} does not act "
                "with sample(noise) of the distribution that its base class's pi returns."
            )


class StateDependentGaussian(Gaussian):
    """The distribution of mean + z θ, whose variance is z² std². `std` is [features, actions]."""

    def __init__(self, mean: Tensor, features: Tensor, std: Tensor) -> None:
        super().__init__(mean, 0.5 * (features.square() @ std.square() + _LEAST_VARIANCE).log())
        self._features, self._std = features, std

    def sample(self, noise: Noise | None) -> Tensor:
        if isinstance(noise, HeldNoise):
            return self.mean + noise.offsets(self._features, self._std)
        return super().sample(noise)


class StateDependentHead(nn.Module):
    """Maps means and the features that they came from to a distribution over continuous actions.

    With `trains_features`, a loss also reaches the features through the deviation.
    """

    __call__: Callable[..., StateDependentGaussian]

    def __init__(
        self,
        features: int,
        actions: ActionMap,
        log_std_init: float,
        period: int | None,
        *,
        trains_features: bool,
    ) -> None:
        super().__init__()
        if not actions.continuous:
            raise ValueError("exploration=sde is for continuous actions, with no discrete part.")
        self.size, self._period, self._trains_features = actions.size, period, trains_features
        self.log_std = nn.Parameter(torch.full((features, self.size), float(log_std_init)))
        self.state_size = 1 + self.log_std.numel()  # of an env: the steps left, and the matrix

    @classmethod
    def of(cls, policy: nn.Module) -> "StateDependentHead | None":
        """Return a policy's head, if it explores in this way."""
        return next((each for each in policy.modules() if isinstance(each, cls)), None)

    def forward(self, mean: Tensor, features: Tensor | None = None) -> StateDependentGaussian:
        if features is None:
            raise UsageError("With policy.exploration=sde, call head(outputs, features).")
        features = features if self._trains_features else features.detach()
        return StateDependentGaussian(mean, features, self.log_std.exp())

    def hold(self, state: Tensor, noise: Noise) -> tuple[HeldNoise, Tensor]:
        """Return the noise to act with, and each env's next state. Zeros ask for a new matrix."""
        steps_left, matrices = state[:, :1], state[:, 1:]
        is_due = steps_left == 0
        matrices = torch.where(is_due, noise.normal(*matrices.shape), matrices)
        if self._period is None:
            steps_left = torch.ones_like(steps_left)
        else:
            steps_left = torch.where(is_due, self._period, steps_left) - 1
        held = HeldNoise(noise, torch.unflatten(matrices, 1, self.log_std.shape))
        return held, torch.cat([steps_left, matrices], -1)
