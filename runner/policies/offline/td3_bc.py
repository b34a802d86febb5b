"""TD3, with an actor that is also pulled toward the data."""

from typing import Any

from torch import Tensor

from runner.core.settings import Scheduled
from runner.nets import Rate
from runner.policies.actor_critic.td3 import TD3
from runner.policies.base import Batch, Space
from runner.policies.losses import mean_squared_error

_SMALLEST_SCALE = 1e-8


class TD3BC(TD3):
    """TD3+BC (Fujimoto and Gu, 2021).

    It is TD3 whose actor maximises λ * Q(s, μ(s)) - (μ(s) - a)², with λ = `q_weight` / E|Q|.
    """

    def __init__(self, *env_spaces: Space, q_weight: Scheduled, **settings: Any) -> None:
        super().__init__(*env_spaces, **settings)
        self.q_weight = Rate(q_weight)

    def actor_loss(self, batch: Batch) -> Tensor:
        action = self.mu(batch.obs)
        q = self.first_q(batch.obs, action)
        scale = q.detach().abs().mean().clamp(min=_SMALLEST_SCALE)
        return mean_squared_error(action, batch.action) - self.q_weight.value * q.mean() / scale
