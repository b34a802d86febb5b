"""TD3+BC (Fujimoto and Gu, 2021): TD3, with an actor that is also pulled toward the data."""

from typing import Any

from torch import Tensor

from runner.nets.rate import Rate
from runner.policies.base import Batch
from runner.policies.td3 import TD3
from runner.settings import Scheduled
from runner.spaces import Space

_SMALLEST_SCALE = 1e-8


class TD3BC(TD3):
    def __init__(
        self, observation_space: Space, action_space: Space, *, q_weight: Scheduled, **settings: Any
    ) -> None:
        super().__init__(observation_space, action_space, **settings)
        self.q_weight = Rate(q_weight)

    def actor_loss(self, batch: Batch) -> Tensor:
        action = self.mu(batch.obs)
        q = self.first_q(batch.obs, action)
        scale = q.detach().abs().mean().clamp(min=_SMALLEST_SCALE)
        return (action - batch.action).square().mean() - self.q_weight.value * q.mean() / scale
