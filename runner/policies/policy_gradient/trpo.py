"""Trust region policy optimisation."""

from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from runner.core import ranks
from runner.core.settings import Multiplicity, Positive, Scheduled
from runner.nets import Rate
from runner.policies.base import Losses, Noise, Space, Update
from runner.policies.on_policy import Minibatch, Rollout
from runner.policies.policy_gradient.npg import NaturalGradient


class TRPO(NaturalGradient):
    """Trust region policy optimisation (Schulman et al., 2015).

    It maximises E[ratio * A] subject to KL(π_old || π) ≤ `max_kl`, by a line search along the
    natural gradient.
    """

    # The line search's working state. None of it outlives a step.
    start: Tensor
    full_step: Tensor
    share: Tensor
    kl: Tensor
    gain: Tensor

    def __init__(
        self,
        *env_spaces: Space,
        max_kl: Scheduled,
        backtrack_ratio: Annotated[Positive, Field(lt=1)],
        max_backtracks: Multiplicity,
        **settings: Any,
    ) -> None:
        super().__init__(*env_spaces, **settings)
        self.max_kl = Rate(max_kl)
        self.backtrack_ratio, self.max_backtracks = backtrack_ratio, max_backtracks
        for name in ("start", "full_step"):
            self.register_buffer(name, torch.zeros_like(self.flat_actor.weights), persistent=False)
        for name in ("share", "kl", "gain"):
            self.register_buffer(name, torch.zeros(()), persistent=False)

    def update(self, batch: Minibatch, noise: Noise) -> Losses:
        """Find the step at which the KL's quadratic model, xᵀFx / 2, reaches the bound."""
        natural, gradient, losses = self.natural_gradient(batch)
        curvature = (natural @ gradient).clamp(min=1e-20)  # xᵀFx, since Fx = g
        self.full_step.copy_(natural * (2 * self.max_kl.value / curvature).sqrt())
        self.start.copy_(self.flat_actor.weights)
        return losses

    def try_step(self, batch: Minibatch, noise: Noise) -> Losses:
        """Take `share` of the full step, and measure the true KL and gain."""
        self.actor.eval()
        with torch.no_grad():
            self.flat_actor.weights.copy_(self.start)
            before = self.pi(batch.obs).frozen()
            self.flat_actor.weights.add_(self.share * self.full_step)
            after = self.pi(batch.obs)
            self.kl.copy_(before.kl(after).mean())
            self.gain.copy_(self.surrogate(after, batch) - self.surrogate(before, batch))
            for measure in (self.kl, self.gain):
                ranks.average_(measure)  # so that all ranks take the same step
        return {}

    def report_step(self, batch: Minibatch, noise: Noise) -> Losses:
        """Return what the line search came to, for the log."""
        return {"kl": self.kl, "gain": self.gain, "step_share": self.share}

    def updates(self) -> list[tuple[Update, int]]:
        return [*super().updates(), (self.try_step, 1), (self.report_step, 1)]

    def step_actor(self, rollout: Rollout) -> None:
        rollout.run(self.update)
        # If no step keeps to the bound and gains, the last share puts the weights back.
        for share in [*(self.backtrack_ratio**n for n in range(self.max_backtracks)), 0]:
            self.share.fill_(share)
            rollout.run(self.try_step)
            if self.kl <= self.max_kl.value and self.gain > 0:
                break
        rollout.run(self.report_step)
