"""Implicit Q-learning (Kostrikov et al., 2022). No critic is asked about an unseen action."""

from typing import Annotated, Any

import torch
from pydantic import Field

from runner.noise import Noise
from runner.policies.base import Batch, Losses
from runner.policies.weighted_regression import WeightedRegression
from runner.settings import Positive
from runner.spaces import Space


class IQL(WeightedRegression):
    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        *,
        expectile: Annotated[Positive, Field(lt=1)],
        **settings: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **settings)
        self.expectile = expectile
        self.value = self.network(1)
        self.value_optimizer = self.optimize(self.value, lr=self.critic_lr)

    def update(self, batch: Batch, noise: Noise) -> Losses:
        with torch.no_grad():
            q = self.q(self.target_critics, batch.obs, batch.action).amin(0)
            target = batch.reward + batch.discount * self.value(batch.next_obs).squeeze(-1)
        advantage = q - self.value(batch.obs).squeeze(-1)
        side = torch.where(advantage > 0, self.expectile, 1 - self.expectile)
        value_loss = (side * advantage.square()).mean()
        self.value_optimizer.step(value_loss)

        losses = self.fit_critics(batch, target)
        losses |= self.fit_actor(batch, self.pi(batch.obs), advantage)
        self.target_critics.follow(self.tau.value)
        return {**losses, "value": value_loss}
