"""Critic regularized regression (Wang et al., 2020), with critics of the mean return."""

from typing import Any, Literal

import torch
from torch import Tensor

from runner.nets.candidates import on_many
from runner.nets.distributions import Categorical, Distribution
from runner.nets.encoders import Obs
from runner.nets.layers import Network
from runner.nets.target import Target
from runner.noise import Noise
from runner.policies.base import Batch, Losses
from runner.policies.weighted_regression import WeightedRegression
from runner.settings import Count
from runner.spaces import Space


class CRR(WeightedRegression):
    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        *,
        weighting: Literal["exp", "binary"],
        num_samples: Count,
        **settings: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **settings)
        self.weighting, self.num_samples = weighting, num_samples

    def weigh(self, advantage: Tensor) -> Tensor:
        return (advantage > 0).float() if self.weighting == "binary" else super().weigh(advantage)

    def expected_q(
        self, critics: Network | Target, obs: Obs, pi: Distribution, noise: Noise
    ) -> Tensor:
        """The lowest critic's mean over `pi`: exact if Discrete, and otherwise from samples."""
        if isinstance(pi, Categorical):
            values: Tensor = critics(obs)
            return (pi.log_probs.exp() * values.amin(0)).sum(-1)
        actions = torch.stack([pi.sample(noise) for _ in range(self.num_samples)]).clamp(-1, 1)
        return on_many(critics, obs, actions).squeeze(-1).amin(0).mean(0)

    def update(self, batch: Batch, noise: Noise) -> Losses:
        pi = self.pi(batch.obs)
        with torch.no_grad():
            q = self.q(self.critics, batch.obs, batch.action).amin(0)
            advantage = q - self.expected_q(self.critics, batch.obs, pi, noise)
            next_pi = self.pi(batch.next_obs)
            next_q = self.expected_q(self.target_critics, batch.next_obs, next_pi, noise)
        losses = self.fit_critics(batch, batch.reward + batch.discount * next_q)
        losses |= self.fit_actor(batch, pi, advantage)
        self.target_critics.follow(self.tau.value)
        return losses
