"""Critic regularized regression."""

from typing import Any, Literal

import torch
from torch import Tensor

from runner.core.settings import Multiplicity
from runner.nets import Network, Target
from runner.nets.distributions import Categorical, Distribution
from runner.policies.base import Batch, Losses, Noise, Obs, Space
from runner.policies.losses import bootstrap
from runner.policies.offline.weighted_regression import WeightedRegression


class CRR(WeightedRegression):
    """Critic regularized regression (Wang et al., 2020), with critics of the mean return.

    The actor maximises E[f(A) * log π(a|s)] on the data, where A = Q(s, a) - E_π[Q(s, ·)] and f is
    an exponential or a step. The critics regress on r + discount * E_π[Q'(s', ·)].
    """

    def __init__(
        self,
        *env_spaces: Space,
        weighting: Literal["exp", "binary"],
        num_samples: Multiplicity,
        **settings: Any,
    ) -> None:
        super().__init__(*env_spaces, **settings)
        self.weighting, self.num_samples = weighting, num_samples

    def weigh(self, advantage: Tensor) -> Tensor:
        return (advantage > 0).float() if self.weighting == "binary" else super().weigh(advantage)

    def expected_q(
        self, critics: Network | Target, obs: Obs, pi: Distribution, noise: Noise
    ) -> Tensor:
        """Return E_π of the minimum Q over the critics: exact if Discrete, or else sampled."""
        if isinstance(pi, Categorical):
            values = critics(obs)
            return (pi.log_probs.exp() * values.amin(0)).sum(-1)
        actions = torch.stack([pi.sample(noise) for _ in range(self.num_samples)]).clamp(-1, 1)
        return critics.on_many(obs, actions).squeeze(-1).amin(0).mean(0)

    def update(self, batch: Batch, noise: Noise) -> Losses:
        pi = self.pi(batch.obs)
        with torch.no_grad():
            q = self.q(self.critics, batch.obs, batch.action).amin(0)
            advantage = q - self.expected_q(self.critics, batch.obs, pi, noise)
            next_pi = self.pi(batch.next_obs)
            next_q = self.expected_q(self.target_critics, batch.next_obs, next_pi, noise)
        losses = self.fit_critics(batch, bootstrap(batch, next_q))
        losses |= self.fit_actor(batch, pi, advantage)
        self.target_critics.follow(self.tau.value)
        return losses
