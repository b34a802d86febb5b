"""Categorical DQN."""

from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from runner.core.settings import Multiplicity, Number
from runner.nets.diagnostics import note
from runner.nets.distributions import select_row
from runner.policies.base import Batch, Noise, Obs, Space
from runner.policies.losses import categorical_loss, project
from runner.policies.q_learning.base import QLearning


class C51(QLearning):
    """Categorical DQN (Bellemare et al., 2017). Rainbow (Hessel et al., 2018) is a config of it.

    Each action's return Z is a distribution over fixed atoms. The loss is its KL divergence from
    the projection of r + discount * Z'(s', a*).
    """

    support: Tensor

    def __init__(
        self,
        *env_spaces: Space,
        num_atoms: Annotated[Multiplicity, Field(ge=2)],
        v_min: Number,
        v_max: Number,
        **settings: Any,
    ) -> None:
        super().__init__(*env_spaces, **settings)
        if v_min >= v_max:
            raise ValueError(f"v_min={v_min:g} must be below v_max={v_max:g}.")
        self.register_buffer("support", torch.linspace(v_min, v_max, num_atoms))
        self.use_network(self.q_network(num_atoms))

    def logits(self, network: nn.Module, obs: Obs) -> Tensor:
        """Return the logits of the return's distribution, as [batch, actions, atoms]."""
        return torch.unflatten(network(obs), -1, (self.num_actions, -1))

    def q_values(self, obs: Obs) -> Tensor:
        return (self.logits(self.q, obs).softmax(-1) * self.support).sum(-1)

    def loss(self, batch: Batch, noise: Noise) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            probs = self.logits(self.target, batch.next_obs).softmax(-1)
            best = self.next_action(batch, (probs * self.support).sum(-1))
            returns = batch.reward[:, None] + batch.discount[:, None] * self.support
            target = project(returns, select_row(probs, best), self.support)
        log_p = select_row(self.logits(self.q, batch.obs), batch.action).log_softmax(-1)
        note("q_mean", (log_p.detach().exp() * self.support).sum(-1))
        kl = categorical_loss(log_p, target)
        return kl, kl.abs()
