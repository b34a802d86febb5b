"""What the off-policy actor-critic family shares: an ensemble of critics, and their target."""

from typing import Any, ClassVar

from gymnasium import spaces
from torch import Tensor, nn

from runner.nets.actions import ActionMap
from runner.nets.distributions import select
from runner.nets.encoders import Obs
from runner.nets.rate import Rate
from runner.nets.target import Target
from runner.policies.base import Batch, Losses
from runner.policies.losses import check_rows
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
        self.gamma, self.n_step, self.num_critics = gamma, n_step, num_critics
        self.tau = Rate(tau)
        self.critic_lr = self.lr if critic_lr is None else Rate(critic_lr)

    @classmethod
    def refusal(cls, observation_space: Space, action_space: Space) -> str | None:
        if isinstance(action_space, spaces.Box) and not ActionMap(action_space).bounded.all():
            return f"needs finite action bounds, not {action_space}"
        return super().refusal(observation_space, action_space)

    def use_critics(self, outputs: int = 1) -> None:
        """Critics from an observation and an action to [critics, batch, outputs].

        For discrete actions they take the observation alone, and have an output for each action.
        """
        size = self.action_map.size
        if isinstance(self.action_space, spaces.Discrete):
            size, outputs = 0, outputs * int(self.action_space.n)
        self.critics = self.network(outputs, action_size=size, members=self.num_critics)
        self.target_critics = Target(self.critics)
        self.critic_optimizer = self.optimize(self.critics, lr=self.critic_lr)

    def q(self, critics: nn.Module, obs: Obs, action: Tensor) -> Tensor:
        """[critics, batch]"""
        if not self.action_map.continuous:
            return select(critics(obs), action.expand(self.num_critics, -1))
        values: Tensor = critics(obs, action)
        return values.squeeze(-1)

    def fit_critics(self, batch: Batch, target: Tensor, penalty: Tensor | None = None) -> Losses:
        """The step lowers any `penalty` too, but the reported loss leaves it out."""
        error = self.q(self.critics, batch.obs, batch.action) - target
        if error.shape != (self.num_critics, len(batch.reward)):
            check_rows("The critics' target", target, batch.reward)
        loss = 0.5 * (batch.weight * error.square()).mean(1).sum()
        self.critic_optimizer.step(loss if penalty is None else loss + penalty)
        return {"critic": loss, "td_error": error.abs().mean(0)}
