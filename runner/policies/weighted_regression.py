"""What CRR and IQL share: an actor that clones the data's actions, the better ones more."""

from typing import Any

from gymnasium import spaces
from torch import Tensor

from runner.nets.distributions import Distribution, Gaussian
from runner.nets.encoders import Obs
from runner.nets.heads import ActionHead
from runner.noise import Noise
from runner.policies.actor_critic import ActorCritic
from runner.policies.base import Act, Batch, Losses
from runner.settings import NonNegative, Positive
from runner.spaces import Space

_LOG_STD_RANGE = (-5.0, 2.0)  # on data without noise, the likelihood has no maximum


class WeightedRegression(ActorCritic):
    action_spaces = (spaces.Box, spaces.Discrete)

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        *,
        inverse_temperature: NonNegative,
        max_weight: Positive,
        **settings: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **settings)
        self.inverse_temperature, self.max_weight = inverse_temperature, max_weight
        self.head = ActionHead(action_space)
        self.actor = self.network(self.head.size)
        self.actor_optimizer = self.optimize(self.actor, self.head)
        self.use_critics()

    def pi(self, obs: Obs) -> Distribution:
        if self.action_map.continuous:
            return Gaussian(self.actor(obs).tanh(), self.head.log_std.clamp(*_LOG_STD_RANGE))
        choice: Distribution = self.head(self.allowed(self.actor(obs), obs))
        return choice

    def act(self, obs: Obs, noise: Noise | None) -> Act:
        action = self.pi(obs).sample(noise)
        return Act(action.clamp(-1, 1) if self.action_map.continuous else action)

    def weigh(self, advantage: Tensor) -> Tensor:
        return (self.inverse_temperature * advantage).exp().clamp(max=self.max_weight)

    def fit_actor(self, batch: Batch, pi: Distribution, advantage: Tensor) -> Losses:
        """`pi` is the actor's distribution at `batch.obs`."""
        weight = self.weigh(advantage.detach())
        loss = -(weight * pi.log_prob(batch.action)).mean()
        self.actor_optimizer.step(loss)
        return {"actor": loss, "weight": weight.mean()}
