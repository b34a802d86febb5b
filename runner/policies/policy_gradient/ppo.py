"""PPO, and its clipped losses."""

from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from runner.core.settings import Positive, Scheduled
from runner.nets import Rate
from runner.nets.diagnostics import note
from runner.policies.base import Losses, Noise, Space
from runner.policies.losses import assert_shape
from runner.policies.on_policy import Minibatch, Rollout
from runner.policies.policy_gradient.base import PolicyGradient


def clipped_objective(
    ratio: Tensor, advantage: Tensor, clip: Tensor, dual_clip: Tensor | None = None
) -> Tensor:
    """Return min(ratio * A, clip(ratio) * A) for each row.

    The dual clip (Ye et al., 2020) also bounds it from below where A is negative.
    """
    assert_shape(advantage.shape, ratio=ratio)
    objective = torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)
    if dual_clip is None:
        return objective
    return torch.where(advantage < 0, torch.maximum(objective, dual_clip * advantage), objective)


def clipped_value_loss(value: Tensor, batch: Minibatch, clip: Tensor | None) -> Tensor:
    """Return the mean squared error. Moving beyond `clip` from the old value gains nothing."""
    assert_shape(batch.target.shape, value=value)
    error = (value - batch.target).square()
    if clip is not None:
        clipped = batch.value + (value - batch.value).clamp(-clip, clip)
        error = torch.maximum(error, (clipped - batch.target).square())
    return error.mean()


class PPO(PolicyGradient):
    """Proximal policy optimisation (Schulman et al., 2017).

    It maximises E[min(ratio * A, clip(ratio, 1 - ε, 1 + ε) * A)], with ratio = π(a|s) / π_old(a|s),
    and has A2C's value loss and entropy bonus.
    """

    def __init__(
        self,
        *env_spaces: Space,
        clip: Scheduled,
        dual_clip: Annotated[Positive, Field(gt=1)] | None,
        value_clip: Scheduled | None,
        value_coef: Scheduled,
        entropy_coef: Scheduled,
        target_kl: Positive | None,
        **settings: Any,
    ) -> None:
        super().__init__(*env_spaces, **settings)
        self.clip = Rate(clip)
        self.dual_clip = None if dual_clip is None else Rate(dual_clip)
        self.value_clip = None if value_clip is None else Rate(value_clip)
        self.value_coef, self.entropy_coef = Rate(value_coef), Rate(entropy_coef)
        self.target_kl = target_kl
        self.optimizer = self.optimize(self)

    def update(self, batch: Minibatch, noise: Noise) -> Losses:
        pi, value = self.pi_and_value(batch.obs)
        log_ratio = pi.log_prob(batch.action) - batch.log_prob
        ratio = log_ratio.exp()
        dual_clip, value_clip = (r.value if r else None for r in (self.dual_clip, self.value_clip))
        objective = clipped_objective(ratio, self.advantage(batch), self.clip.value, dual_clip)
        policy_loss, value_loss = -objective.mean(), clipped_value_loss(value, batch, value_clip)
        entropy = pi.entropy().mean()
        self.optimizer.step(
            policy_loss + self.value_coef.value * value_loss - self.entropy_coef.value * entropy
        )
        note("clip_fraction", ((ratio.detach() - 1).abs() > self.clip.value).float())
        kl = (ratio - 1 - log_ratio).mean()  # an estimate that is never negative
        return {"policy": policy_loss, "value": value_loss, "entropy": entropy, "kl": kl}

    def learn_pass(self, rollout: Rollout) -> bool:
        if self.target_kl is None:
            return super().learn_pass(rollout)
        for _ in rollout.minibatches():
            rollout.run(self.update)
            if rollout.latest(self.update, "kl") > self.target_kl:
                return False
        return True
