"""Deep Q-learning."""

from typing import Any

import torch
from torch import Tensor

from runner.nets.diagnostics import note
from runner.nets.distributions import select
from runner.policies.base import Batch, Noise, Space
from runner.policies.losses import bootstrap, huber
from runner.policies.q_learning.base import QLearning


class DQN(QLearning):
    """Deep Q-learning (Mnih et al., 2015).

    Q(s, a) regresses on r + discount * Q'(s', a*), where Q' is the target network and a* is greedy.
    """

    def __init__(self, *env_spaces: Space, huber: bool, **settings: Any) -> None:
        super().__init__(*env_spaces, **settings)
        self.huber = huber
        self.use_network(self.q_network())

    def td_target(self, batch: Batch) -> Tensor:
        """Return each row's Bellman target."""
        with torch.no_grad():
            next_q = self.target(batch.next_obs)
            return bootstrap(batch, select(next_q, self.next_action(batch, next_q)))

    def loss(self, batch: Batch, noise: Noise) -> tuple[Tensor, Tensor]:
        target = self.td_target(batch)
        note("q_mean", q := select(self.q(batch.obs), batch.action))
        error = q - target
        return huber(error) if self.huber else 0.5 * error.square(), error.abs()
