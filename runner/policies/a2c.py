"""Advantage actor-critic: the synchronous form of A3C (Mnih et al., 2016)."""

from typing import Any

from runner.nets.rate import Rate
from runner.noise import Noise
from runner.policies.base import Losses
from runner.policies.on_policy import Minibatch
from runner.policies.policy_gradient import PolicyGradient
from runner.settings import Scheduled
from runner.spaces import Space


class A2C(PolicyGradient):
    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        *,
        value_coef: Scheduled,
        entropy_coef: Scheduled,
        **settings: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **settings)
        self.value_coef, self.entropy_coef = Rate(value_coef), Rate(entropy_coef)
        self.optimizer = self.optimize(self)

    def update(self, batch: Minibatch, noise: Noise) -> Losses:
        pi, value = self.pi_and_value(batch.obs)
        policy_loss = -(pi.log_prob(batch.action) * self.advantage(batch)).mean()
        value_loss = (value - batch.target).square().mean()
        entropy = pi.entropy().mean()
        self.optimizer.step(
            policy_loss + self.value_coef.value * value_loss - self.entropy_coef.value * entropy
        )
        return {"policy": policy_loss, "value": value_loss, "entropy": entropy}
