"""The natural policy gradient (Kakade, 2001), found by conjugate gradients."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from runner.nets.distributions import Distribution
from runner.nets.rate import Rate
from runner.noise import Noise
from runner.policies.base import Losses, Update
from runner.policies.on_policy import Minibatch, Rollout
from runner.policies.policy_gradient import PolicyGradient
from runner.settings import Count, Scheduled
from runner.spaces import Space


def conjugate_gradient(product: Callable[[Tensor], Tensor], b: Tensor, iterations: int) -> Tensor:
    """Solves A x = b, where `product` multiplies by A, which is positive definite."""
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
    """The actor steps along the natural gradient, and the optimizer fits the critic alone."""

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        *,
        cg_iterations: Count,
        damping: Scheduled,
        critic_steps: Count,
        **settings: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **settings)
        if self.critic is self.actor:
            raise ValueError("shared_trunk must be false: the critic's steps would move the actor.")
        self.cg_iterations, self.critic_steps = cg_iterations, critic_steps
        self.step_cost = 2 * cg_iterations + critic_steps
        self.damping = Rate(damping)
        # Never stepped. It lays the actor's weights and gradients out as vectors.
        self.flat_actor = self.optimize(self.actor, self.actor_out, self.head)
        self.critic_optimizer = self.optimize(self.critic, self.critic_out)

    def surrogate(self, pi: Distribution, batch: Minibatch) -> Tensor:
        return ((pi.log_prob(batch.action) - batch.log_prob).exp() * self.advantage(batch)).mean()

    def natural_gradient(self, batch: Minibatch) -> tuple[Tensor, Tensor, Losses]:
        """F⁻¹g and the plain gradient g, where F is the damped Fisher matrix."""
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
        loss = (self.value(batch.obs) - batch.target).square().mean()
        self.critic_optimizer.step(loss)
        return {"value": loss}

    def updates(self) -> list[tuple[Update, int]]:
        return [(self.update, 1), (self.update_critic, 1)]

    def step_actor(self, rollout: Rollout) -> None:
        rollout.run(self.update)

    def learn_pass(self, rollout: Rollout) -> bool:
        for _ in rollout.minibatches():
            self.step_actor(rollout)
            for _ in range(self.critic_steps):
                rollout.run(self.update_critic)
        return True


class NPG(NaturalGradient):
    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        *,
        step_size: Scheduled,
        **settings: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **settings)
        self.step_size = Rate(step_size)

    def update(self, batch: Minibatch, noise: Noise) -> Losses:
        natural, _, losses = self.natural_gradient(batch)
        with torch.no_grad():
            before = self.pi(batch.obs).frozen()
            self.flat_actor.weights.add_(self.step_size.value * natural)
            after = self.pi(batch.obs)
            return losses | {"policy": -self.surrogate(after, batch), "kl": before.kl(after).mean()}
