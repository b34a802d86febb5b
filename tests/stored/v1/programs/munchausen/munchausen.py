"""Munchausen DQN (Vieillard et al., 2020): soft Q-learning with the log-policy added to the reward.

In this folder:  python -m runner env=CartPole-v1 policy=munchausen
"""

from typing import Annotated

import torch
from pydantic import Field

from runner.policies import Batch, Noise, QLearning


class Munchausen(QLearning):
    """The family acts, steps the optimizer and moves the target. This class gives the loss."""

    def __init__(
        self,
        observation_space,
        action_space,
        *,
        # The values come from the YAML file, and are checked against these annotations.
        temperature: Annotated[float, Field(gt=0)],
        bonus_scale: Annotated[float, Field(ge=0, le=1)],
        bonus_floor: Annotated[float, Field(le=0)],
        **settings,
    ):
        super().__init__(observation_space, action_space, **settings)
        if self.double_q:
            raise ValueError("double must be false: a soft target chooses no next action.")
        self.temperature = temperature
        self.bonus_scale, self.bonus_floor = bonus_scale, bonus_floor
        self.use_network(self.q_network())  # makes self.q, self.target and the optimizer

    def soft_values(self, obs) -> tuple[torch.Tensor, torch.Tensor]:
        """The target network's value of each action, and their soft maximum."""
        q = self.allowed(self.target(obs), obs)  # puts masked actions out of reach
        return q, self.temperature * (q / self.temperature).logsumexp(-1)

    def loss(self, batch: Batch, noise: Noise) -> tuple[torch.Tensor, torch.Tensor]:
        """Each row's loss, and the size of its error, which becomes its priority."""
        action = batch.action[:, None]
        with torch.no_grad():
            q, value = self.soft_values(batch.obs)
            scaled_log_pi = q.gather(1, action)[:, 0] - value
            bonus = self.bonus_scale * scaled_log_pi.clamp(min=self.bonus_floor)
            _, next_value = self.soft_values(batch.next_obs)
            # The discount is 0 where the episode terminated, so there is no done flag.
            target = batch.reward + bonus + batch.discount * next_value
        error = self.q(batch.obs).gather(1, action)[:, 0] - target
        return 0.5 * error.square(), error.abs()
