"""Implicit quantile networks."""

from typing import Any

import torch
from torch import Tensor

from runner.core.settings import Multiplicity
from runner.nets.diagnostics import note
from runner.nets.distributions import select_row
from runner.nets.implicit import ImplicitQuantiles
from runner.policies.base import Batch, Noise, Obs, Space
from runner.policies.losses import bootstrap, midpoints, quantile_loss
from runner.policies.q_learning.base import QLearning


class IQN(QLearning):
    """Implicit quantile networks (Dabney et al., 2018).

    The network gives the return's quantile at any fraction, and minimises the quantile loss at
    drawn fractions. Actions are compared at evenly spaced ones, so that tests repeat.
    """

    grid: Tensor

    def __init__(
        self,
        *env_spaces: Space,
        num_quantiles: Multiplicity,
        num_target_quantiles: Multiplicity,
        num_acting_quantiles: Multiplicity,
        num_cosines: Multiplicity,
        huber: bool,
        **settings: Any,
    ) -> None:
        super().__init__(*env_spaces, **settings)
        self._draws, self.huber = [num_quantiles, num_target_quantiles], huber
        self.register_buffer("grid", midpoints(num_acting_quantiles), persistent=False)
        self.use_network(ImplicitQuantiles(*self.trunk_and_head(wide=True), num_cosines))

    def quantiles(self, network: Any, obs: Obs, fractions: Tensor) -> Tensor:
        """Return the quantiles at these fractions, as [batch, actions, fractions]."""
        outputs: Tensor = network(network.trunk(obs), fractions)
        return outputs

    def q_values(self, obs: Obs) -> Tensor:
        return self.quantiles(self.q, obs, self.grid).mean(-1)

    def loss(self, batch: Batch, noise: Noise) -> tuple[Tensor, Tensor]:
        tau, next_tau = noise.uniform(len(batch.reward), sum(self._draws)).split(self._draws, -1)
        with torch.no_grad():
            network, next_obs = self.target.network, batch.next_obs
            best = self.next_action(batch, self.quantiles(network, next_obs, self.grid).mean(-1))
            target = bootstrap(batch, select_row(self.quantiles(network, next_obs, next_tau), best))
        quantiles = select_row(self.quantiles(self.q, batch.obs, tau), batch.action)
        note("q_mean", quantiles)
        loss = quantile_loss(quantiles, tau, target, self.huber)
        return loss, loss
