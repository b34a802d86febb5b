"""TD3+BC, with a cloning penalty in the critics' target too."""

from typing import Any

import torch
from torch import Tensor

from runner.core.settings import Scheduled
from runner.nets import Rate
from runner.policies.actor_critic.normed_critics import NormedCritics
from runner.policies.actor_critic.td3 import TD3
from runner.policies.base import Batch, Noise, Space
from runner.policies.losses import assert_shape, bootstrap

_SMALLEST_SCALE = 1e-8


def squared_distance(action: Tensor, data_action: Tensor) -> Tensor:
    """Return |action - data_action|² for each row."""
    assert_shape(action.shape, data_action=data_action)
    return (action - data_action).square().sum(-1)


class ReBRAC(NormedCritics, TD3):
    """ReBRAC (Tarasov et al., 2023, "Revisiting the Minimalist Approach to Offline RL").

    The critics, which have layer norm, regress on r + discount * (min Q'(s', a') - β₂|a' - â'|²),
    where a' is TD3's smoothed action and â' the data's. The actor maximises
    min Q(s, μ(s)) / E|Q| - β₁|μ(s) - a|². β₁ is `actor_penalty`, and β₂ is `critic_penalty`.
    """

    _needs_next_action = True

    def __init__(
        self,
        *env_spaces: Space,
        actor_penalty: Scheduled,
        critic_penalty: Scheduled,
        **settings: Any,
    ) -> None:
        super().__init__(*env_spaces, **settings)
        self.actor_penalty, self.critic_penalty = Rate(actor_penalty), Rate(critic_penalty)

    def td_target(self, batch: Batch, noise: Noise) -> Tensor:
        with torch.no_grad():
            action = self.next_action(batch, noise)
            next_q = self.target_critics(batch.next_obs, action).squeeze(-1).amin(0)
            distance = squared_distance(action, self.action_map.flat(batch.extras["next_action"]))
            penalty = torch.where(batch.extras["has_next_action"], distance, 0)
            return bootstrap(batch, next_q - self.critic_penalty.value * penalty)

    def actor_loss(self, batch: Batch) -> Tensor:
        action = self.mu(batch.obs)
        q = self.q(self.critics, batch.obs, action).amin(0)
        scale = q.detach().abs().mean().clamp(min=_SMALLEST_SCALE)
        penalty = squared_distance(action, batch.action).mean()
        return self.actor_penalty.value * penalty - q.mean() / scale
