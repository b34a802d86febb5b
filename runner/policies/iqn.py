"""Implicit quantile networks (Dabney et al., 2018)."""

from typing import Any

import torch
from torch import Tensor

from runner.nets.distributions import select_row
from runner.nets.encoders import Obs
from runner.nets.implicit import ImplicitQuantiles
from runner.noise import Noise
from runner.policies.base import Batch
from runner.policies.losses import midpoints, quantile_loss
from runner.policies.qlearning import QLearning
from runner.settings import Count
from runner.spaces import Space


class IQN(QLearning):
    """Actions are compared at evenly spaced fractions, not drawn ones, so that tests repeat."""

    grid: Tensor

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        *,
        num_quantiles: Count,
        num_target_quantiles: Count,
        num_acting_quantiles: Count,
        num_cosines: Count,
        huber: bool,
        **settings: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **settings)
        self._draws, self.huber = [num_quantiles, num_target_quantiles], huber
        self.register_buffer("grid", midpoints(num_acting_quantiles), persistent=False)
        self.use_network(ImplicitQuantiles(*self.trunk_and_head(wide=True), num_cosines))

    def quantiles(self, network: Any, obs: Obs, fractions: Tensor) -> Tensor:
        """[batch, actions, fractions]"""
        outputs: Tensor = network(network.trunk(obs), fractions)
        return outputs

    def q_values(self, obs: Obs) -> Tensor:
        return self.quantiles(self.q, obs, self.grid).mean(-1)

    def loss(self, batch: Batch, noise: Noise) -> tuple[Tensor, Tensor]:
        tau, next_tau = noise.uniform(len(batch.reward), sum(self._draws)).split(self._draws, -1)
        with torch.no_grad():
            frozen, next_obs = self.target.network, batch.next_obs
            best = self.next_action(batch, self.quantiles(frozen, next_obs, self.grid).mean(-1))
            later = select_row(self.quantiles(frozen, next_obs, next_tau), best)
            target = batch.reward[:, None] + batch.discount[:, None] * later
        quantiles = select_row(self.quantiles(self.q, batch.obs, tau), batch.action)
        loss = quantile_loss(quantiles, tau, target, self.huber)
        return loss, loss
