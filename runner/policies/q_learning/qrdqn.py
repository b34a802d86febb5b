"""Quantile regression DQN."""

from typing import Any

import torch
from torch import Tensor, nn

from runner.core.settings import Multiplicity
from runner.nets.diagnostics import note
from runner.nets.distributions import select_row
from runner.policies.base import Batch, Noise, Obs, Space
from runner.policies.losses import bootstrap, midpoints, quantile_loss
from runner.policies.q_learning.base import QLearning


class QRDQN(QLearning):
    """Quantile regression DQN (Dabney et al., 2018).

    Each action's return Z has `num_quantiles` fixed quantiles, which minimise the quantile loss
    against r + discount * Z'(s', a*).
    """

    fractions: Tensor

    def __init__(
        self, *env_spaces: Space, num_quantiles: Multiplicity, huber: bool, **settings: Any
    ) -> None:
        super().__init__(*env_spaces, **settings)
        self.huber = huber
        self.register_buffer("fractions", midpoints(num_quantiles), persistent=False)
        self.use_network(self.q_network(num_quantiles))

    def quantiles(self, network: nn.Module, obs: Obs) -> Tensor:
        """Return the return's quantiles, as [batch, actions, quantiles]."""
        return torch.unflatten(network(obs), -1, (self.num_actions, -1))

    def q_values(self, obs: Obs) -> Tensor:
        return self.quantiles(self.q, obs).mean(-1)

    def loss(self, batch: Batch, noise: Noise) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            next_quantiles = self.quantiles(self.target, batch.next_obs)
            best = self.next_action(batch, next_quantiles.mean(-1))
            target = bootstrap(batch, select_row(next_quantiles, best))
        quantiles = select_row(self.quantiles(self.q, batch.obs), batch.action)
        note("q_mean", quantiles)
        loss = quantile_loss(quantiles, self.fractions, target, self.huber)
        return loss, loss
