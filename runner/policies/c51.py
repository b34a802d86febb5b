"""Categorical DQN (Bellemare et al., 2017). Rainbow (Hessel et al., 2018) is a config of it."""

from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from runner.nets.distributions import select_row
from runner.nets.encoders import Obs
from runner.noise import Noise
from runner.policies.base import Batch
from runner.policies.qlearning import QLearning
from runner.settings import Count, Number
from runner.spaces import Space


def project(returns: Tensor, chances: Tensor, support: Tensor) -> Tensor:
    """Shares each return's chance between the two atoms beside it, by nearness."""
    low, high, last = support[0], support[-1], len(support) - 1
    place = ((returns - low) / (high - low) * last).clamp(0, last)
    below = place.floor().clamp(max=last - 1)
    upper, index = chances * (place - below), below.long()
    shares = torch.zeros_like(chances).scatter_add(-1, index, chances - upper)
    return shares.scatter_add(-1, index + 1, upper)


class C51(QLearning):
    support: Tensor

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        *,
        num_atoms: Annotated[Count, Field(ge=2)],
        v_min: Number,
        v_max: Number,
        **settings: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **settings)
        if v_min >= v_max:
            raise ValueError(f"v_min={v_min:g} must be below v_max={v_max:g}.")
        self.register_buffer("support", torch.linspace(v_min, v_max, num_atoms))
        self.use_network(self.q_network(num_atoms))

    def logits(self, network: nn.Module, obs: Obs) -> Tensor:
        """[batch, actions, atoms]"""
        outputs: Tensor = network(obs).unflatten(-1, (self.num_actions, -1))
        return outputs

    def q_values(self, obs: Obs) -> Tensor:
        return (self.logits(self.q, obs).softmax(-1) * self.support).sum(-1)

    def loss(self, batch: Batch, noise: Noise) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            chances = self.logits(self.target, batch.next_obs).softmax(-1)
            best = self.next_action(batch, (chances * self.support).sum(-1))
            returns = batch.reward[:, None] + batch.discount[:, None] * self.support
            target = project(returns, select_row(chances, best), self.support)
        log_p = select_row(self.logits(self.q, batch.obs), batch.action).log_softmax(-1)
        # It has the cross-entropy's gradient, and is 0 for a perfect fit, as a priority should be.
        kl = (target * (target.clamp(min=1e-30).log() - log_p)).sum(-1)
        return kl, kl.abs()
