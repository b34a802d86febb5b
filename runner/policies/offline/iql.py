"""IQL, and the expectile loss."""

from typing import Annotated, Any

import torch
from pydantic import Field

from runner.core.settings import Positive
from runner.policies.base import Batch, Losses, Noise, Space
from runner.policies.losses import assert_shape, bootstrap
from runner.policies.offline.weighted_regression import WeightedRegression


def expectile_loss(error: torch.Tensor, expectile: float) -> torch.Tensor:
    """Return the mean of |expectile - 1(error < 0)| * error²."""
    assert_shape(error.shape[:1], error=error)
    return (torch.where(error > 0, expectile, 1 - expectile) * error.square()).mean()


class IQL(WeightedRegression):
    """Implicit Q-learning (Kostrikov et al., 2022), which never asks Q about an unseen action.

    V fits an upper expectile of Q'(s, a) on the data, and Q regresses on r + discount * V(s'). The
    actor maximises E[exp(β * (Q' - V)) * log π(a|s)].
    """

    def __init__(
        self, *env_spaces: Space, expectile: Annotated[Positive, Field(lt=1)], **settings: Any
    ) -> None:
        super().__init__(*env_spaces, **settings)
        self.expectile = expectile
        with self._building_critics():
            self.value = self.network(1)
        self.value_optimizer = self.optimize(self.value, lr=self.critic_lr)

    def update(self, batch: Batch, noise: Noise) -> Losses:
        with torch.no_grad():
            q = self.q(self.target_critics, batch.obs, batch.action).amin(0)
            target = bootstrap(batch, self.value(batch.next_obs).squeeze(-1))
        advantage = q - self.value(batch.obs).squeeze(-1)
        value_loss = expectile_loss(advantage, self.expectile)
        self.value_optimizer.step(value_loss)

        losses = self.fit_critics(batch, target)
        losses |= self.fit_actor(batch, self.pi(batch.obs), advantage)
        self.target_critics.follow(self.tau.value)
        return {**losses, "value": value_loss}
