"""Reinforcement learning with prior data."""

from runner.core.settings import Scheduled
from runner.policies.actor_critic.normed_critics import NormedCritics
from runner.policies.actor_critic.redq import REDQ


class RLPD(NormedCritics, REDQ):
    """RLPD (Ball et al., 2023, "Efficient Online Reinforcement Learning with Offline Data").

    It is REDQ with layer norm in the critics, and with half of each batch from `dataset=`. Nothing
    holds the policy close to that data. The entropy's default target is -1/2 for each action entry.
    """

    trainers = ("offpolicy",)
    _needs_dataset = True

    def use_temperature(
        self, alpha: Scheduled, initial: float, target_entropy: float | None
    ) -> None:
        usual = -self.action_map.size / 2
        super().use_temperature(alpha, initial, usual if target_entropy is None else target_entropy)
