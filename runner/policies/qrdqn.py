"""Quantile regression DQN (Dabney et al., 2018)."""

from typing import Any

import torch
from torch import Tensor, nn

from runner.nets.distributions import select_row
from runner.nets.encoders import Obs
from runner.noise import Noise
from runner.policies.base import Batch
from runner.policies.losses import midpoints, quantile_loss
from runner.policies.qlearning import QLearning
from runner.settings import Count
from runner.spaces import Space


class QRDQN(QLearning):
    fractions: Tensor

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        *,
        num_quantiles: Count,
        huber: bool,
        **settings: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **settings)
        self.huber = huber
        self.register_buffer("fractions", midpoints(num_quantiles), persistent=False)
        self.use_network(self.q_network(num_quantiles))

    def quantiles(self, network: nn.Module, obs: Obs) -> Tensor:
        """[batch, actions, quantiles]"""
        outputs: Tensor = network(obs).unflatten(-1, (self.num_actions, -1))
        return outputs

    def q_values(self, obs: Obs) -> Tensor:
        return self.quantiles(self.q, obs).mean(-1)

    def loss(self, batch: Batch, noise: Noise) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            later = self.quantiles(self.target, batch.next_obs)
            later = select_row(later, self.next_action(batch, later.mean(-1)))
            target = batch.reward[:, None] + batch.discount[:, None] * later
        quantiles = select_row(self.quantiles(self.q, batch.obs), batch.action)
        loss = quantile_loss(quantiles, self.fractions, target, self.huber)
        return loss, loss
