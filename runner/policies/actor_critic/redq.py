"""Randomised ensembled double Q-learning."""

from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor

from runner.core.settings import Count
from runner.nets import Network, Target
from runner.policies.actor_critic.sac import SAC
from runner.policies.base import Batch, Noise, Obs, Space, Update
from runner.policies.losses import bootstrap


class REDQ(SAC):
    """Randomised ensembled double Q-learning (Chen et al., 2021).

    It is SAC with many critics and many updates a step. The target takes the minimum over a random
    `subset_size` of the critics, and the actor maximises the mean of all.
    """

    action_spaces = (spaces.Box,)

    def __init__(
        self, *env_spaces: Space, subset_size: Count, policy_delay: Count, **settings: Any
    ) -> None:
        super().__init__(*env_spaces, **settings)
        if subset_size > self.num_critics:
            raise ValueError(f"subset_size must be at most num_critics={self.num_critics}.")
        self.subset_size, self.policy_delay = subset_size, policy_delay

    def q_and_entropy(
        self, critics: Network | Target, obs: Obs, noise: Noise
    ) -> tuple[Tensor, Tensor]:
        """Return the mean Q over all critics, and the policy's entropy."""
        action, log_pi = self.pi(obs).squashed_sample(noise)
        return critics(obs, action).squeeze(-1).mean(0), -log_pi

    def td_target(self, batch: Batch, noise: Noise) -> Tensor:
        with torch.no_grad():
            action, log_pi = self.pi(batch.next_obs).squashed_sample(noise)
            # The critics with the lowest draws are a subset without repeats.
            draws = noise.uniform(self.num_critics)
            left_out = (draws[:, None] > draws).sum(-1, keepdim=True) >= self.subset_size
            q = self.target_critics(batch.next_obs, action).squeeze(-1)
            lowest = q.masked_fill(left_out, torch.inf).amin(0)
            return bootstrap(batch, lowest - self.temperature() * log_pi)

    def updates(self) -> list[tuple[Update, int]]:
        return [(self.update_critics, 1), (self.update_actor, self.policy_delay)]
