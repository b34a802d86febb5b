"""Randomised ensembled double Q-learning (Chen et al., 2021)."""

from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from runner.nets.encoders import Obs
from runner.noise import Noise
from runner.policies.base import Batch, Update
from runner.policies.sac import SAC
from runner.settings import Count
from runner.spaces import Space


class REDQ(SAC):
    action_spaces = (spaces.Box,)

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        *,
        subset_size: Count,
        policy_delay: Count,
        **settings: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **settings)
        if subset_size > self.num_critics:
            raise ValueError(f"subset_size must be at most num_critics={self.num_critics}.")
        self.subset_size, self.policy_delay = subset_size, policy_delay

    def outlook(self, critics: nn.Module, obs: Obs, noise: Noise) -> tuple[Tensor, Tensor]:
        """The actor follows the mean of all critics."""
        action, log_pi = self.pi(obs).squashed_sample(noise)
        return critics(obs, action).squeeze(-1).mean(0), -log_pi

    def td_target(self, batch: Batch, noise: Noise) -> Tensor:
        with torch.no_grad():
            action, log_pi = self.pi(batch.next_obs).squashed_sample(noise)
            # The critics with the lowest draws are a subset without repeats.
            draws = noise.uniform(self.num_critics)
            left_out = (draws[:, None] > draws).sum(-1, keepdim=True) >= self.subset_size
            q: Tensor = self.target_critics(batch.next_obs, action).squeeze(-1)
            lowest = q.masked_fill(left_out, torch.inf).amin(0)
            return batch.reward + batch.discount * (lowest - self.temperature() * log_pi)

    def updates(self) -> list[tuple[Update, int]]:
        return [(self.update_critics, 1), (self.update_actor, self.policy_delay)]
