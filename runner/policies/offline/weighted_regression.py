"""What CRR and IQL share: an actor that clones the data's actions, the better ones more."""

from typing import Any

from gymnasium import spaces
from torch import Tensor

from runner.core.settings import NonNegative, Positive
from runner.nets.distributions import Distribution, Gaussian
from runner.nets.heads import ActionHead
from runner.policies.actor_critic.base import ActorCritic
from runner.policies.base import Act, Batch, Losses, Noise, Obs, Space
from runner.policies.losses import weighted_likelihood_loss

_LOG_STD_RANGE = (-5.0, 2.0)  # on data without noise, the likelihood has no maximum


class WeightedRegression(ActorCritic):
    """The base of algorithms whose actor clones the data's actions, weighted by advantage."""

    action_spaces = (spaces.Box, spaces.Discrete)

    def __init__(
        self,
        *env_spaces: Space,
        inverse_temperature: NonNegative,
        max_weight: Positive,
        **settings: Any,
    ) -> None:
        super().__init__(*env_spaces, **settings)
        self.inverse_temperature, self.max_weight = inverse_temperature, max_weight
        self.head = ActionHead(self.action_space)
        self.actor = self.network(self.head.size)
        self.actor_optimizer = self.optimize(self.actor, self.head)
        self.use_critics()

    def pi(self, obs: Obs) -> Distribution:
        """Return the actor's distribution."""
        if self.action_map.continuous:
            return Gaussian(self.actor(obs).tanh(), self.head.log_std.clamp(*_LOG_STD_RANGE))
        return self.head(self.allowed(self.actor(obs), obs))

    def act(self, obs: Obs, noise: Noise | None) -> Act:
        action = self.pi(obs).sample(noise)
        return Act(action.clamp(-1, 1) if self.action_map.continuous else action)

    def weigh(self, advantage: Tensor) -> Tensor:
        """Return each row's weight in the actor's loss."""
        return (self.inverse_temperature * advantage).exp().clamp(max=self.max_weight)

    def fit_actor(self, batch: Batch, pi: Distribution, advantage: Tensor) -> Losses:
        """Step the actor, whose distribution at `batch.obs` is `pi`."""
        weight = self.weigh(advantage.detach())
        loss = weighted_likelihood_loss(pi.log_prob(batch.action), weight)
        self.actor_optimizer.step(loss)
        return {"actor": loss, "weight": weight.mean()}
