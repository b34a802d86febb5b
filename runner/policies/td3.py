"""Twin delayed DDPG (Fujimoto et al., 2018). The twin critics are `num_critics: 2`."""

from typing import Any

from torch import Tensor

from runner.nets.rate import Rate
from runner.noise import Noise
from runner.policies.base import Batch, Update
from runner.policies.ddpg import DDPG
from runner.settings import Count, Scheduled
from runner.spaces import Space


class TD3(DDPG):
    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        *,
        target_noise: Scheduled,
        target_noise_clip: Scheduled,
        policy_delay: Count,
        **settings: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **settings)
        self.target_noise, self.target_noise_clip = Rate(target_noise), Rate(target_noise_clip)
        self.policy_delay = policy_delay

    def next_action(self, batch: Batch, noise: Noise) -> Tensor:
        action, reach = super().next_action(batch, noise), self.target_noise_clip.value
        smoothing = (self.target_noise.value * noise.normal(*action.shape)).clamp(-reach, reach)
        return (action + smoothing).clamp(-1, 1)

    def updates(self) -> list[tuple[Update, int]]:
        return [(self.update_critics, 1), (self.update_actor, self.policy_delay)]
