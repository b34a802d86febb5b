"""The settings that all policies with networks share."""

import functools
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field
from torch import Tensor, nn

from runner.core.settings import (
    TAKES_AN_ARGUMENT,
    Count,
    CountOrZero,
    Multiplicity,
    NonNegative,
    Scheduled,
    Widths,
    check_settings,
)
from runner.nets import Rate
from runner.nets.bodies import residual, users_body
from runner.nets.encoders import Encoder, feature_size
from runner.nets.impala import impala_encoder
from runner.nets.layers import Activation, Network, mlp
from runner.nets.minatar import minatar_encoder
from runner.nets.optimizers import RULES, Optimizer
from runner.nets.sharing import own_parameters
from runner.policies.base import Policy, Space
from runner.policies.on_policy import OnPolicy
from runner.policies.recurrence import CellName, Feedback, Recurrence

Body = Annotated[Literal["mlp", "residual"] | Callable[[int], nn.Module] | None, TAKES_AN_ARGUMENT]
Dropout = Annotated[NonNegative, Field(lt=1)] | None

_ENCODERS = {"impala": impala_encoder, "minatar": minatar_encoder}
_MEMORY_SIZE, _SEQUENCE_LENGTH, _BURN_IN = 64, 16, 8
_MOST_STEPS = 1024  # each is code of its own in a compiled update


class BodyPlan(NamedTuple):
    """How the part of a network after its encoder is to be built."""

    kind: Any
    hidden_sizes: list[int]
    dropout: float


class NeuralPolicy(Policy):
    """Builds networks and optimizers as the settings ask."""

    def __init__(
        self,
        *env_spaces: Space,
        hidden_sizes: Widths,
        activation: Activation,
        layer_norm: bool,
        encoder: Literal["impala", "minatar"] | Callable[[Space], nn.Module] | None,
        lr: Scheduled,
        optimizer: Literal["adam", "rmsprop", "sgd"],
        optimizer_kwargs: dict[str, Any],
        max_grad_norm: Scheduled | None,
        body: Body = None,
        dropout: Dropout = None,
        encoder_lr: Scheduled | None = None,
        memory: CellName | None = None,
        memory_size: Multiplicity | None = None,
        memory_inputs: list[Feedback] | None = None,
        sequence_length: Annotated[Count, Field(le=_MOST_STEPS)] | None = None,
        burn_in: Annotated[CountOrZero, Field(le=_MOST_STEPS)] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(*env_spaces, **settings)
        self._body_plan = BodyPlan(body or "mlp", list(hidden_sizes), dropout or 0)
        self._activation, self._layer_norm = activation, layer_norm
        self._make_encoder = _ENCODERS[encoder] if isinstance(encoder, str) else encoder or Encoder
        options = check_settings(RULES[optimizer], optimizer_kwargs, "policy.optimizer_kwargs", 1)
        self._rule = functools.partial(RULES[optimizer], **options)
        self.lr = Rate(lr)
        self.max_grad_norm = None if max_grad_norm is None else Rate(max_grad_norm)
        # Modules with a learning rate of their own. The first to hold a parameter counts.
        self._own_rates: list[tuple[nn.Module, Rate]] = []
        self._has_encoder_lr = encoder_lr is not None
        if encoder_lr is not None:
            self.encoder_lr = Rate(encoder_lr)
        if burn_in and isinstance(self, OnPolicy):
            raise ValueError("burn_in is for replay. A rollout keeps the states that acting had.")
        if memory:
            self._recurrence = Recurrence(
                self.action_map,
                memory,
                memory_size or _MEMORY_SIZE,
                ["action"] if memory_inputs is None else memory_inputs,
                sequence_length or _SEQUENCE_LENGTH,
                _BURN_IN if burn_in is None else burn_in,
            )

    def network(
        self, outputs: int | None, *, action_size: int = 0, members: int | None = None
    ) -> Network:
        """Return a new network: an encoder, any memory, the body, and `outputs` units if not None.

        With `members` it is an ensemble, whose output has that many entries in front.
        """
        encoder, size = self._encoder_and_memory()
        inputs = size + action_size
        return Network(encoder, *self._new_body(inputs, outputs, members), inputs)

    def _encoder_and_memory(self) -> tuple[nn.Module, int]:
        """Return all of a new network that comes before its body, and the size of its output."""
        encoder, size = self._encoder_and_size()
        return self._recurrence.after(encoder, size) if self._recurrence else (encoder, size)

    def _encoder_and_size(self, space: Space | None = None) -> tuple[nn.Module, int]:
        space = self.observation_space if space is None else space
        encoder = self._make_encoder(space)
        size = feature_size(encoder, space)
        if self._has_encoder_lr:
            self._own_rates.append((encoder, self.encoder_lr))
        return encoder, size

    def _new_body(
        self, inputs: int, outputs: int | None, members: int | None = None, **options: Any
    ) -> tuple[nn.Sequential, int]:
        """Return a new body, with `outputs` units after it if not None, and its output's size."""
        kind, hidden, dropout = self._body_plan
        sizes = [inputs, *hidden]
        if callable(kind):
            if dropout:
                raise ValueError("dropout cannot reach inside your own body.")
            return users_body(kind, inputs, outputs, members)
        if kind == "mlp":
            return self._mlp(sizes, outputs, members=members, **options), outputs or sizes[-1]
        if len(set(hidden)) != 1:
            raise ValueError(
                f"a residual body has a block for each hidden size, and all of one width, such as "
                f"[128,128]. It cannot have {hidden}."
            )
        body = residual(
            sizes, outputs, self._activation, dropout=dropout, members=members, **options
        )
        return body, outputs or sizes[-1]

    def _mlp(self, sizes: Sequence[int], outputs: int | None, **options: Any) -> nn.Sequential:
        options |= {"layer_norm": self._layer_norm, "dropout": self._body_plan.dropout}
        return mlp(sizes, outputs, self._activation, **options)

    def optimize(self, *parts: nn.Module | Tensor, lr: Rate | None = None) -> Optimizer:
        """Return an optimizer for these networks and parameters. Keep it in an attribute."""
        nested = ([part] if isinstance(part, Tensor) else own_parameters(part) for part in parts)
        parameters = [parameter for group in nested for parameter in group]
        rates = {p: rate for part, rate in reversed(self._own_rates) for p in part.parameters()}
        return Optimizer(parameters, self._rule, lr or self.lr, self.max_grad_norm, rates)

    def _check_built(self) -> None:
        if self._recurrence and not self._recurrence.memories:
            raise ValueError("memory needs networks that come from self.network(...).")
        if self._has_encoder_lr:
            encoders = (part for part, rate in self._own_rates if rate is self.encoder_lr)
            if not any(p.requires_grad for each in encoders for p in each.parameters()):
                raise ValueError(
                    "encoder_lr would do nothing: the encoder has no weights to train."
                )
