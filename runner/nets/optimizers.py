"""Optimizers as plain tensor code on one flat vector, so that a step can be traced."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from runner.core import ranks
from runner.core.errors import TrainingError
from runner.core.settings import Fraction, NonNegative, Positive
from runner.nets.diagnostics import note
from runner.nets.rate import Rate


class Adam(nn.Module):
    """Adam (Kingma and Ba, 2015), with AdamW's weight decay (Loshchilov and Hutter, 2019)."""

    steps: Tensor
    mean: Tensor
    square: Tensor

    def __init__(
        self,
        size: int,
        *,
        betas: tuple[Fraction, Fraction] = (0.9, 0.999),
        eps: Positive = 1e-8,
        weight_decay: NonNegative = 0.0,
    ) -> None:
        super().__init__()
        self.betas, self.eps, self.weight_decay = betas, eps, weight_decay
        self.register_buffer("steps", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("square", torch.zeros(size))

    def forward(self, weights: Tensor, grad: Tensor, lr: Tensor) -> None:
        beta1, beta2 = self.betas
        # The scalars come first, so that the vector operations fuse into one loop.
        self.steps.add_(1)
        step_size = (lr / (1 - torch.pow(beta1, self.steps))).float()
        unbias = (1 - torch.pow(beta2, self.steps)).rsqrt().float()
        if self.weight_decay:
            weights.mul_(1 - lr * self.weight_decay)
        self.mean.lerp_(grad, 1 - beta1)
        self.square.lerp_(grad * grad, 1 - beta2)
        weights.addcdiv_(
            self.mean * step_size, self.square.sqrt().mul_(unbias).add_(self.eps), value=-1
        )


class RMSprop(nn.Module):
    """RMSprop (Tieleman and Hinton, 2012)."""

    square: Tensor

    def __init__(self, size: int, *, alpha: Fraction = 0.99, eps: Positive = 1e-8) -> None:
        super().__init__()
        self.alpha, self.eps = alpha, eps
        self.register_buffer("square", torch.zeros(size))

    def forward(self, weights: Tensor, grad: Tensor, lr: Tensor) -> None:
        self.square.lerp_(grad * grad, 1 - self.alpha)
        weights.addcdiv_(grad * lr, self.square.sqrt().add_(self.eps), value=-1)


class SGD(nn.Module):
    """Gradient descent with momentum."""

    velocity: Tensor

    def __init__(self, size: int, *, momentum: Fraction = 0.0) -> None:
        super().__init__()
        self.momentum = momentum
        self.register_buffer("velocity", torch.zeros(size))

    def forward(self, weights: Tensor, grad: Tensor, lr: Tensor) -> None:
        weights.sub_(self.velocity.mul_(self.momentum).add_(grad) * lr)


RULES: dict[str, Callable[..., nn.Module]] = {"adam": Adam, "rmsprop": RMSprop, "sgd": SGD}


class Optimizer(nn.Module):
    """Steps a set of parameters, each of them once, however many networks share it.

    The parameters become views of one vector, `weights`. So a policy is built on its device,
    and is not moved afterwards. A parameter in `own_rates` has that learning rate, and not `lr`.
    """

    is_paused = False  # so that an update only computes its losses

    def __init__(
        self,
        parameters: Iterable[Tensor],
        rule: Callable[[int], nn.Module],
        lr: Rate,
        max_grad_norm: Rate | None = None,
        own_rates: Mapping[Any, Rate] | None = None,
    ) -> None:
        super().__init__()
        self._trained = [p for p in dict.fromkeys(parameters) if p.requires_grad]
        for parameter in self._trained:
            if vars(parameter).setdefault("optimizer_id", id(self)) != id(self):
                raise ValueError("a parameter can have only one optimizer")
        self._vector = nn.utils.parameters_to_vector(self._trained).detach()
        nn.utils.vector_to_parameters(self._vector, self._trained)
        self._homes = [parameter.data for parameter in self._trained]
        self.rule, self.lr, self.max_grad_norm = rule(len(self._vector)), lr, max_grad_norm
        self._own_rates = [(own_rates or {}).get(parameter) for parameter in self._trained]

    @staticmethod
    def has_taken(parameter: Tensor) -> bool:
        """Return whether some optimizer has this parameter."""
        return "optimizer_id" in vars(parameter)

    def views(self) -> list[Tensor]:
        """Return its own views of the parameters, which hold no further state."""
        return [self._vector, *self._homes]

    @property
    def weights(self) -> Tensor:
        """All the parameters, as one vector. It takes up any whose `.data` has been rebound."""
        storage, pairs = (
            self._vector.untyped_storage(),
            zip(self._trained, self._homes, strict=True),
        )
        move_home([pair for pair in pairs if pair[0].untyped_storage() is not storage])
        return self._vector

    def gradient(
        self, loss: Tensor, *, create_graph: bool = False, keep_graph: bool = False
    ) -> Tensor:
        """Return the loss's gradient, as one vector in the order of `weights`.

        It is 0 where frozen.
        """
        live = [parameter for parameter in self._trained if parameter.requires_grad]
        options: Any = {"retain_graph": keep_graph or create_graph, "create_graph": create_graph}
        found = iter(
            torch.autograd.grad(loss, live, **options, materialize_grads=True) if live else ()
        )
        grads = (next(found) if p.requires_grad else torch.zeros_like(p) for p in self._trained)
        grad = torch.cat([grad.reshape(-1) for grad in grads])
        # One that will be differentiated again is averaged over the ranks then.
        return grad if create_graph else ranks.average_(grad)

    def step(self, loss: Tensor) -> None:
        """Take one gradient step on the loss, unless it is paused."""
        if self.is_paused:
            return
        grad = self.gradient(loss)
        note(self, norm := (grad * grad).sum().sqrt())
        if self.max_grad_norm is not None:
            grad = grad * (self.max_grad_norm.value / (norm + 1e-6)).clamp(max=1)
        weights = self.weights
        frozen = [(part, part.clone()) for part in self._frozen_parts()]
        self.rule(weights, grad, self._rates())
        for part, values in frozen:  # momentum and weight decay would move them even so
            part.copy_(values)

    def _rates(self) -> Tensor:
        """Return the learning rate, or one for each weight if they differ."""
        if not any(self._own_rates):
            return self.lr.value
        pairs = zip(self._own_rates, self._trained, strict=True)
        return torch.cat([(rate or self.lr).value.expand(p.numel()) for rate, p in pairs])

    def _frozen_parts(self) -> Iterator[Tensor]:
        """Yield the weights and the moments of the parameters that have been frozen since."""
        for parameter, home in zip(self._trained, self._homes, strict=True):
            if not parameter.requires_grad:
                moments = (each for each in self.rule.buffers() if each.shape == self._vector.shape)
                for vector in (self._vector, *moments):
                    yield vector.narrow(0, home.storage_offset(), home.numel())


def move_home(pairs: list[tuple[Tensor, Tensor]]) -> None:
    """Copy each tensor's values into its former memory, and point it there again."""
    values = [tensor.detach().clone() for tensor, _ in pairs]  # two may have changed places
    for (tensor, home), new in zip(pairs, values, strict=True):
        if (new.shape, new.dtype) != (home.shape, home.dtype):
            raise TrainingError(
                f"A weight of {home.dtype} {list(home.shape)} was rebound to one of {new.dtype} "
                f"{list(new.shape)}. Weights must keep their shapes and types while they train."
            )
        tensor.data = home.copy_(new)
