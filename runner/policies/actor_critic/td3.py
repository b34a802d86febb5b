"""TD3. Its twin critics are `num_critics: 2`."""

from typing import Any

from torch import Tensor

from runner.core.settings import Count, Scheduled
from runner.nets import Rate
from runner.policies.actor_critic.ddpg import DDPG
from runner.policies.base import Batch, Noise, Space, Update


class TD3(DDPG):
    """Twin delayed DDPG (Fujimoto et al., 2018).

    The critics regress on r + discount * min Q'(s', μ'(s') + clipped noise). The actor and the
    targets move once in `policy_delay` steps.
    """

    def __init__(
        self,
        *env_spaces: Space,
        target_noise: Scheduled,
        target_noise_clip: Scheduled,
        policy_delay: Count,
        **settings: Any,
    ) -> None:
        super().__init__(*env_spaces, **settings)
        self.target_noise, self.target_noise_clip = Rate(target_noise), Rate(target_noise_clip)
        self.policy_delay = policy_delay

    def next_action(self, batch: Batch, noise: Noise) -> Tensor:
        action, reach = super().next_action(batch, noise), self.target_noise_clip.value
        smoothing = (self.target_noise.value * noise.normal(*action.shape)).clamp(-reach, reach)
        return (action + smoothing).clamp(-1, 1)

    def updates(self) -> list[tuple[Update, int]]:
        return [(self.update_critics, 1), (self.update_actor, self.policy_delay)]
