"""What the off-policy actor-critic family shares: an ensemble of critics, and their target."""

from typing import Any, ClassVar

from gymnasium import spaces
from torch import Tensor

from runner.errors import UsageError
from runner.nets.rate import Rate
from runner.nets.target import Target
from runner.policies.base import Batch, Losses
from runner.policies.neural import NeuralPolicy
from runner.settings import Count, Fraction, Scheduled, ScheduledFraction
from runner.spaces import Space


class ActorCritic(NeuralPolicy):
    action_spaces: ClassVar[tuple[type[Space], ...]] = (spaces.Box,)

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        *,
        gamma: Fraction,
        n_step: Count,
        tau: ScheduledFraction,
        num_critics: Count,
        critic_lr: Scheduled | None,
        **settings: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **settings)
        if self.action_map.continuous and not self.action_map.bounded.all():
            raise UsageError(
                f"{type(self).__name__} needs finite action bounds, not {action_space}. "
                "Give the env's action space bounds, or use policy=ppo."
            )
        self.gamma, self.n_step, self.num_critics = gamma, n_step, num_critics
        self.tau = Rate(tau)
        self.critic_lr = self.lr if critic_lr is None else Rate(critic_lr)

    def use_critics(self, outputs: int = 1) -> None:
        """Critics from an observation and an action to [critics, batch, outputs]."""
        size = self.action_map.size
        self.critics = self.network(outputs, action_size=size, members=self.num_critics)
        self.target_critics = Target(self.critics)
        self.critic_optimizer = self.optimize(self.critics, lr=self.critic_lr)

    def fit_critics(self, batch: Batch, target: Tensor) -> Losses:
        error = self.critics(batch.obs, batch.action).squeeze(-1) - target
        loss = 0.5 * (batch.weight * error.square()).mean(1).sum()
        self.critic_optimizer.step(loss)
        return {"critic": loss, "td_error": error.abs().mean(0)}
