"""Advantage actor-critic."""

from typing import Any

from runner.core.settings import Scheduled
from runner.nets import Rate
from runner.policies.base import Losses, Noise, Space
from runner.policies.losses import mean_squared_error, weighted_likelihood_loss
from runner.policies.on_policy import Minibatch
from runner.policies.policy_gradient.base import PolicyGradient


class A2C(PolicyGradient):
    """Advantage actor-critic: the synchronous form of A3C (Mnih et al., 2016).

    It minimises -E[log π(a|s) * A] + `value_coef` * (V - return)² - `entropy_coef` * H(π).
    """

    def __init__(
        self, *env_spaces: Space, value_coef: Scheduled, entropy_coef: Scheduled, **settings: Any
    ) -> None:
        super().__init__(*env_spaces, **settings)
        self.value_coef, self.entropy_coef = Rate(value_coef), Rate(entropy_coef)
        self.optimizer = self.optimize(self)

    def update(self, batch: Minibatch, noise: Noise) -> Losses:
        pi, value = self.pi_and_value(batch.obs)
        policy_loss = weighted_likelihood_loss(pi.log_prob(batch.action), self.advantage(batch))
        value_loss = mean_squared_error(value, batch.target)
        entropy = pi.entropy().mean()
        self.optimizer.step(
            policy_loss + self.value_coef.value * value_loss - self.entropy_coef.value * entropy
        )
        return {"policy": policy_loss, "value": value_loss, "entropy": entropy}
