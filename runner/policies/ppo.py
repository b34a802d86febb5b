"""Proximal policy optimisation (Schulman et al., 2017)."""

from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from runner.nets.rate import Rate
from runner.noise import Noise
from runner.policies.base import Losses
from runner.policies.on_policy import Minibatch, Rollout
from runner.policies.policy_gradient import PolicyGradient
from runner.settings import Positive, Scheduled
from runner.spaces import Space


def clipped_objective(
    ratio: Tensor, advantage: Tensor, clip: Tensor, dual_clip: Tensor | None = None
) -> Tensor:
    """The dual clip (Ye et al., 2020) also bounds the objective where the advantage is negative."""
    objective = torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)
    if dual_clip is None:
        return objective
    return torch.where(advantage < 0, torch.maximum(objective, dual_clip * advantage), objective)


class PPO(PolicyGradient):
    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        *,
        clip: Scheduled,
        dual_clip: Annotated[Positive, Field(gt=1)] | None,
        value_clip: Scheduled | None,
        value_coef: Scheduled,
        entropy_coef: Scheduled,
        target_kl: Positive | None,
        **settings: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **settings)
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
        dual_clip = None if self.dual_clip is None else self.dual_clip.value
        objective = clipped_objective(ratio, self.advantage(batch), self.clip.value, dual_clip)

        value_error = (value - batch.target).square()
        if self.value_clip is not None:
            reach = self.value_clip.value
            near = batch.value + (value - batch.value).clamp(-reach, reach)
            value_error = torch.maximum(value_error, (near - batch.target).square())

        policy_loss, value_loss = -objective.mean(), value_error.mean()
        entropy = pi.entropy().mean()
        self.optimizer.step(
            policy_loss + self.value_coef.value * value_loss - self.entropy_coef.value * entropy
        )
        kl = (ratio - 1 - log_ratio).mean()  # an estimate that is never negative
        return {"policy": policy_loss, "value": value_loss, "entropy": entropy, "kl": kl}

    def learn_pass(self, rollout: Rollout) -> bool:
        for _ in rollout.minibatches():
            rollout.run(self.update)
            if self.target_kl is not None and rollout.latest(self.update, "kl") > self.target_kl:
                return False
        return True
