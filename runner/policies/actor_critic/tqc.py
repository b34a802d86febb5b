"""Truncated quantile critics."""

from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor

from runner.core.settings import CountOrZero, Multiplicity
from runner.nets import Network, Target
from runner.nets.diagnostics import note
from runner.policies.actor_critic.sac import SAC
from runner.policies.base import Batch, Losses, Noise, Obs, Space
from runner.policies.losses import bootstrap, midpoints, quantile_loss


class TQC(SAC):
    """Truncated quantile critics (Kuznetsov et al., 2020).

    It is SAC whose critics fit quantiles of the return. The target pools the quantiles of all
    critics, and drops the highest `dropped_quantiles` for each.
    """

    action_spaces = (spaces.Box,)
    fractions: Tensor

    def __init__(
        self,
        *env_spaces: Space,
        num_quantiles: Multiplicity,
        dropped_quantiles: CountOrZero,
        **settings: Any,
    ) -> None:
        if dropped_quantiles >= num_quantiles:
            raise ValueError(f"dropped_quantiles must be below num_quantiles={num_quantiles}.")
        self._num_quantiles = num_quantiles  # first, since SAC's constructor builds the critics
        super().__init__(*env_spaces, **settings)
        self._kept = (num_quantiles - dropped_quantiles) * self.num_critics
        self.register_buffer("fractions", midpoints(num_quantiles), persistent=False)

    def use_critics(self, outputs: int = 1) -> None:
        super().use_critics(outputs * self._num_quantiles)

    def q_and_entropy(
        self, critics: Network | Target, obs: Obs, noise: Noise
    ) -> tuple[Tensor, Tensor]:
        """Return the mean of all quantiles, untruncated, and the policy's entropy."""
        action, log_pi = self.pi(obs).squashed_sample(noise)
        return critics(obs, action).mean((0, 2)), -log_pi

    def td_target(self, batch: Batch, noise: Noise) -> Tensor:
        with torch.no_grad():
            action, log_pi = self.pi(batch.next_obs).squashed_sample(noise)
            pooled = self.target_critics(batch.next_obs, action).transpose(0, 1).flatten(1)
            lowest = pooled.topk(self._kept, largest=False, sorted=False).values
            return bootstrap(batch, lowest - self.temperature() * log_pi[:, None])

    def fit_critics(self, batch: Batch, target: Tensor, penalty: Tensor | None = None) -> Losses:
        quantiles = self.critics(batch.obs, batch.action)
        note("q_mean", quantiles)
        row_losses = quantile_loss(quantiles, self.fractions, target, smooth=True).mean(0)
        loss = (batch.weight * row_losses).mean() / self._num_quantiles
        self.critic_optimizer.step(loss if penalty is None else loss + penalty)
        return {"critic": loss, "td_error": (quantiles.mean(-1) - target.mean(-1)).abs().mean(0)}
