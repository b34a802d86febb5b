"""What the off-policy actor-critic family shares: an ensemble of critics, and their target."""

from typing import Any, ClassVar

from gymnasium import spaces
from torch import Tensor

from runner.core.settings import (
    Fraction,
    Horizon,
    Multiplicity,
    Scheduled,
    ScheduledFraction,
)
from runner.nets import Network, Rate, Target
from runner.nets.actions import action_map_for
from runner.nets.diagnostics import note
from runner.nets.distributions import select
from runner.policies.base import Batch, Losses, Obs, Space
from runner.policies.losses import assert_shape
from runner.policies.with_critics import WithCritics


def critic_loss(q: Tensor, target: Tensor, weight: Tensor) -> Losses:
    """Return half the weighted squared TD error, summed over the critics.

    `td_error` is each row's absolute TD error, averaged over the critics.
    """
    note("q_mean", q)
    error = q - target
    assert_shape((len(q), len(weight)), td_error=error)
    return {
        "critic": 0.5 * (weight * error.square()).mean(1).sum(),
        "td_error": error.abs().mean(0),
    }


class ActorCritic(WithCritics):
    """The base of off-policy algorithms with an actor, `num_critics` critics and their target."""

    action_spaces: ClassVar[tuple[type[Space], ...]] = (spaces.Box,)

    def __init__(
        self,
        *env_spaces: Space,
        gamma: Fraction,
        n_step: Horizon,
        tau: ScheduledFraction,
        num_critics: Multiplicity,
        critic_lr: Scheduled | None,
        **settings: Any,
    ) -> None:
        super().__init__(*env_spaces, **settings)
        self.gamma, self.n_step, self.num_critics = gamma, n_step, num_critics
        self.tau = Rate(tau)
        self.critic_lr = self.lr if critic_lr is None else Rate(critic_lr)

    @classmethod
    def refusal(cls, observation_space: Space, action_space: Space) -> str | None:
        if reason := super().refusal(observation_space, action_space):
            return reason
        parts = action_map_for(action_space).arrays().values()
        unbounded = any(part.continuous and not part.bounded.all() for part in parts)
        return f"needs finite action bounds, not {action_space}" if unbounded else None

    def use_critics(self, outputs: int = 1) -> None:
        """Add the critics, their target and their optimizer.

        They map an observation and an action to [critics, batch, outputs]. For discrete actions
        they take the observation alone, and have an output for each action.
        """
        size = self.action_map.size
        if isinstance(self.action_space, spaces.Discrete):
            size, outputs = 0, outputs * int(self.action_space.n)
        with self._building_critics():
            self.critics = self.network(outputs, action_size=size, members=self.num_critics)
        self.target_critics = Target(self.critics)
        self.critic_optimizer = self.optimize(self.critics, lr=self.critic_lr)

    def q(self, critics: Network | Target, obs: Obs, action: Tensor) -> Tensor:
        """Return Q(obs, action) of each critic, as [critics, batch]."""
        if not self.action_map.continuous:
            return select(critics(obs), action.expand(self.num_critics, -1))
        return critics(obs, action).squeeze(-1)

    def fit_critics(self, batch: Batch, target: Tensor, penalty: Tensor | None = None) -> Losses:
        """Step the critics toward `target`. A `penalty` is added to the loss, but not logged."""
        losses = critic_loss(self.q(self.critics, batch.obs, batch.action), target, batch.weight)
        loss = losses["critic"]
        self.critic_optimizer.step(loss if penalty is None else loss + penalty)
        return losses
