"""NPG, and the natural gradient by conjugate gradients."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from runner.core.settings import Count, Multiplicity, Scheduled
from runner.nets import Rate
from runner.nets.distributions import Distribution
from runner.policies.base import Losses, Noise, Space, Update
from runner.policies.losses import mean_squared_error
from runner.policies.on_policy import Minibatch, Rollout
from runner.policies.policy_gradient.base import PolicyGradient


def conjugate_gradient(product: Callable[[Tensor], Tensor], b: Tensor, iterations: int) -> Tensor:
    """Solve A x = b, where `product` multiplies by A, which is positive definite."""
    x, residual, direction = torch.zeros_like(b), b, b
    error = b @ b
    solved = 1e-12 * error  # below this, further steps would only amplify rounding
    for _ in range(iterations):
        image = product(direction)
        curvature = direction @ image
        moving = (error > solved) & (curvature > 0)
        length = torch.where(moving, error / curvature, 0)
        x, residual = x + length * direction, residual - length * image
        previous, error = error, residual @ residual
        direction = residual + torch.where(moving, error / previous, 0) * direction
    return x


class NaturalGradient(PolicyGradient):
    """The base of algorithms whose actor steps along F⁻¹g. The optimizer fits the critic alone."""

    _trains_sde_features = True  # or F would miss a part of the KL that a step causes

    def __init__(
        self,
        *env_spaces: Space,
        cg_iterations: Multiplicity,
        damping: Scheduled,
        critic_steps: Count,
        **settings: Any,
    ) -> None:
        super().__init__(*env_spaces, **settings)
        if self.critic is self.actor or self._shared_encoder:
            key = "shared_encoder" if self._shared_encoder else "shared_trunk"
            raise ValueError(f"{key} must be false: the critic's steps would move the actor.")
        if self._has_encoder_lr:
            raise ValueError("encoder_lr cannot apply: the actor's natural step has no rate.")
        self.cg_iterations, self.critic_steps = cg_iterations, critic_steps
        self.step_cost = 2 * cg_iterations + critic_steps
        self.damping = Rate(damping)
        # Never stepped. It lays the actor's weights and gradients out as vectors.
        self.flat_actor = self.optimize(self.actor, self.actor_out, self.head)
        self.critic_optimizer = self.optimize(self.critic, self.critic_out)

    def surrogate(self, pi: Distribution, batch: Minibatch) -> Tensor:
        """Return E[π(a|s) / π_old(a|s) * A]."""
        return ((pi.log_prob(batch.action) - batch.log_prob).exp() * self.advantage(batch)).mean()

    def natural_gradient(self, batch: Minibatch) -> tuple[Tensor, Tensor, Losses]:
        """Return F⁻¹g, the plain gradient g, and the entropy. F is the damped Fisher matrix."""
        self.actor.eval()  # under dropout, a policy would differ from itself
        pi, flat = self.pi(batch.obs), self.flat_actor
        objective = self.surrogate(pi, batch)
        gradient = flat.gradient(objective, keep_graph=True)
        kl_gradient = flat.gradient(pi.frozen().kl(pi).mean(), create_graph=True)

        def fisher(vector: Tensor) -> Tensor:
            curved = flat.gradient(kl_gradient @ vector, keep_graph=True)
            return curved + self.damping.value * vector

        natural = conjugate_gradient(fisher, gradient, self.cg_iterations)
        return natural, gradient, {"entropy": pi.entropy().mean()}

    def update_critic(self, batch: Minibatch, noise: Noise) -> Losses:
        """Step the critic toward the returns."""
        loss = mean_squared_error(self.value(batch.obs), batch.target)
        self.critic_optimizer.step(loss)
        return {"value": loss}

    def updates(self) -> list[tuple[Update, int]]:
        return [(self.update, 1), (self.update_critic, 1)]

    def step_actor(self, rollout: Rollout) -> None:
        """Take the actor's step on the minibatch that is ready."""
        rollout.run(self.update)

    def learn_pass(self, rollout: Rollout) -> bool:
        for _ in rollout.minibatches():
            self.step_actor(rollout)
            for _ in range(self.critic_steps):
                rollout.run(self.update_critic)
        return True


class NPG(NaturalGradient):
    """The natural policy gradient (Kakade, 2001).

    The actor moves by `step_size` * F⁻¹g, where g is the gradient of E[ratio * A] and F is the
    Fisher matrix.
    """

    def __init__(self, *env_spaces: Space, step_size: Scheduled, **settings: Any) -> None:
        super().__init__(*env_spaces, **settings)
        self.step_size = Rate(step_size)

    def update(self, batch: Minibatch, noise: Noise) -> Losses:
        natural, _, losses = self.natural_gradient(batch)
        with torch.no_grad():
            before = self.pi(batch.obs).frozen()
            self.flat_actor.weights.add_(self.step_size.value * natural)
            after = self.pi(batch.obs)
            return losses | {"policy": -self.surrogate(after, batch), "kl": before.kl(after).mean()}
