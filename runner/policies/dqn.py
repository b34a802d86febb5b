"""Deep Q-learning (Mnih et al., 2015)."""

from typing import Any

import torch
from torch import Tensor

from runner.nets.distributions import select
from runner.noise import Noise
from runner.policies.base import Batch
from runner.policies.losses import huber
from runner.policies.qlearning import QLearning
from runner.spaces import Space


class DQN(QLearning):
    def __init__(
        self, observation_space: Space, action_space: Space, *, huber: bool, **settings: Any
    ) -> None:
        super().__init__(observation_space, action_space, **settings)
        self.huber = huber
        self.use_network(self.q_network())

    def td_target(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            next_q = self.target(batch.next_obs)
            return batch.reward + batch.discount * select(next_q, self.next_action(batch, next_q))

    def loss(self, batch: Batch, noise: Noise) -> tuple[Tensor, Tensor]:
        target = self.td_target(batch)
        error = select(self.q(batch.obs), batch.action) - target
        return huber(error) if self.huber else 0.5 * error.square(), error.abs()
