"""The settings that all policies with networks share."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

from torch import Tensor, nn

from runner.core.settings import Count, Scheduled, check_settings
from runner.nets import Rate
from runner.nets.encoders import Encoder, feature_size
from runner.nets.layers import Activation, Network, mlp
from runner.nets.optimizers import RULES, Optimizer
from runner.policies.base import Policy, Space


class NeuralPolicy(Policy):
    """Builds networks and optimizers as the settings ask."""

    def __init__(
        self,
        *env_spaces: Space,
        hidden_sizes: Sequence[Count],
        activation: Activation,
        layer_norm: bool,
        encoder: Callable[[Space], nn.Module] | None,
        lr: Scheduled,
        optimizer: Literal["adam", "rmsprop", "sgd"],
        optimizer_kwargs: dict[str, Any],
        max_grad_norm: Scheduled | None,
        **settings: Any,
    ) -> None:
        super().__init__(*env_spaces, **settings)
        self._hidden_sizes, self._activation = list(hidden_sizes), activation
        self._layer_norm = layer_norm
        self._make_encoder = functools.partial(encoder or Encoder, self.observation_space)
        options = check_settings(RULES[optimizer], optimizer_kwargs, "policy.optimizer_kwargs", 1)
        self._rule = functools.partial(RULES[optimizer], **options)
        self.lr = Rate(lr)
        self.max_grad_norm = None if max_grad_norm is None else Rate(max_grad_norm)

    def network(
        self, outputs: int | None, *, action_size: int = 0, members: int | None = None
    ) -> Network:
        """Return a new network: an encoder, the hidden layers, and `outputs` units if not None.

        With `members` it is an ensemble, whose output has that many entries in front.
        """
        encoder, sizes = self._encoder_and_sizes()
        sizes[0] += action_size
        return Network(encoder, self._mlp(sizes, outputs, members=members), outputs or sizes[-1])

    def _encoder_and_sizes(self) -> tuple[nn.Module, list[int]]:
        """Return a new encoder, and the sizes of its output and of the hidden layers."""
        encoder = self._make_encoder()
        return encoder, [feature_size(encoder, self.observation_space), *self._hidden_sizes]

    def _mlp(self, sizes: Sequence[int], outputs: int | None, **options: Any) -> nn.Sequential:
        return mlp(sizes, outputs, self._activation, layer_norm=self._layer_norm, **options)

    def optimize(self, *parts: nn.Module | Tensor, lr: Rate | None = None) -> Optimizer:
        """Return an optimizer for these networks and parameters. Keep it in an attribute."""
        nested = ([part] if isinstance(part, Tensor) else part.parameters() for part in parts)
        parameters = [parameter for group in nested for parameter in group]
        return Optimizer(parameters, self._rule, lr or self.lr, self.max_grad_norm)
