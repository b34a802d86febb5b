"""Soft actor-critic, and the actor and the temperature that it shares with CQL."""

import math
from typing import Any, ClassVar, Literal

import torch
from gymnasium import spaces
from torch import Tensor, nn

from runner.core.errors import UsageError
from runner.core.settings import Number, Positive, Scheduled
from runner.core.spaces.masks import MASK, choice_count
from runner.nets import Network, Rate, Target
from runner.nets.distributions import Categorical, Gaussian
from runner.nets.sde import Exploration, Period, StateDependentHead, cut_before_output
from runner.policies.actor_critic.base import ActorCritic
from runner.policies.base import Act, Batch, Losses, Noise, Obs, Space
from runner.policies.losses import assert_shape, bootstrap

_LOG_STD_RANGE = (-20.0, 2.0)
# As in Stable-Baselines3. The bound keeps the mean where noise still moves its tanh.
_SDE_LOG_STD, _SDE_MEAN_BOUND = -3.0, 2.0


def soft_actor_loss(q: Tensor, entropy: Tensor, alpha: Tensor) -> Tensor:
    """Return -E[Q(s, a) + alpha * H(π(·|s))]."""
    assert_shape(entropy.shape, q=q)
    return -(q + alpha * entropy).mean()


def temperature_loss(log_alpha: Tensor, entropy: Tensor, target_entropy: Tensor) -> Tensor:
    """Return a loss that lowers alpha while the entropy is above its target, and else raises it."""
    assert_shape((), entropy=entropy, target_entropy=target_entropy)
    return log_alpha * (entropy - target_entropy)


class SoftActorParts(ActorCritic):
    """The actor, and the temperature alpha that weighs its entropy against Q, for SAC and CQL.

    It acts and learns here as on a Box, where the policy is tanh of a Gaussian.
    """

    action_spaces: ClassVar[tuple[type[Space], ...]] = (spaces.Box, spaces.Discrete)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "outlook" in vars(cls):  # an earlier name, which must not be ignored in silence
            raise UsageError(f"{cls.__name__}.outlook is never called. Name it q_and_entropy.")

    def use_actor(self, conditioned_sigma: bool) -> None:
        """Add the actor.

        It gives logits, or a mean and with `conditioned_sigma` a log deviation.
        """
        size, num_actions = self.action_map.size, choice_count(self.action_space)
        self.actor = self.network(num_actions or (2 * size if conditioned_sigma else size))
        self.log_std = None if num_actions or conditioned_sigma else nn.Parameter(torch.zeros(size))
        log_std = [] if self.log_std is None else [self.log_std]
        self.actor_optimizer = self.optimize(self.actor, *log_std)

    def use_temperature(
        self, alpha: Scheduled, initial: float, target_entropy: float | None
    ) -> None:
        """Add alpha: a given rate, or with `auto` a parameter that follows the target entropy."""
        self.alpha = None if alpha == "auto" else Rate(alpha)
        if self.alpha is None:  # it is learned
            size, num_actions = self.action_map.size, choice_count(self.action_space)
            if target_entropy is None:
                target_entropy = 0.5 * math.log(num_actions) if num_actions else -size
            elif num_actions and not 0 <= target_entropy <= math.log(num_actions):
                most = f"{math.log(num_actions):.3f}, the most that {num_actions} actions can have"
                raise ValueError(f"target_entropy must be from 0 to {most}.")
            self.target_entropy = Rate(target_entropy)
            self.log_alpha = nn.Parameter(torch.tensor(math.log(initial)))
            self.alpha_optimizer = self.optimize(self.log_alpha)

    def temperature(self) -> Tensor:
        """Return alpha, without a gradient."""
        return self.log_alpha.detach().exp() if self.alpha is None else self.alpha.value

    def pi(self, obs: Obs) -> Gaussian:
        """Return the policy's distribution before tanh."""
        outputs = self.actor(obs)
        mean, log_std = outputs.chunk(2, -1) if self.log_std is None else (outputs, self.log_std)
        return Gaussian(mean, log_std.clamp(*_LOG_STD_RANGE))

    def act(self, obs: Obs, noise: Noise | None) -> Act:
        return Act(self.pi(obs).sample(noise).tanh())

    def q_and_entropy(
        self, critics: Network | Target, obs: Obs, noise: Noise
    ) -> tuple[Tensor, Tensor]:
        """Return the minimum Q over the critics, and the policy's entropy, from one sample."""
        action, log_pi = self.pi(obs).squashed_sample(noise)
        return critics(obs, action).squeeze(-1).amin(0), -log_pi

    def entropy_goal(self, obs: Obs) -> Tensor:
        """Return the entropy that alpha is tuned toward on this batch."""
        return self.target_entropy.value

    def update_actor(self, batch: Batch, noise: Noise) -> Losses:
        """Step the actor, and then alpha if it is learned."""
        alpha = self.temperature()
        q, entropy = self.q_and_entropy(self.critics, batch.obs, noise)
        loss = soft_actor_loss(q, entropy, alpha)
        self.actor_optimizer.step(loss)
        entropy = entropy.detach().mean()
        if self.alpha is None:  # it is learned
            self.alpha_optimizer.step(
                temperature_loss(self.log_alpha, entropy, self.entropy_goal(batch.obs))
            )
        return {"actor": loss, "entropy": entropy, "alpha": alpha}


class SAC(SoftActorParts):
    """Soft actor-critic (Haarnoja et al., 2018, "Soft Actor-Critic Algorithms and Applications").

    Each critic regresses on r + discount * (min Q'(s', a') - alpha * log π(a'|s')), with a' drawn
    from π and Q' the target critics. The actor maximises E[min Q(s, a) - alpha * log π(a|s)].
    On Discrete actions, exact sums take the place of samples (Christodoulou, 2019).
    """

    def __init__(
        self,
        *env_spaces: Space,
        alpha: Literal["auto"] | Scheduled,
        initial_alpha: Positive,
        target_entropy: Number | None,
        conditioned_sigma: bool,
        exploration: Exploration = None,
        sde_period: Period = None,
        log_std_init: Number | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(*env_spaces, **settings)
        log_std_init = _SDE_LOG_STD if log_std_init is None else log_std_init
        self._sde_settings = (log_std_init, sde_period) if exploration == "sde" else None
        self._sde: StateDependentHead | None = None
        self.use_actor(conditioned_sigma)
        if self._sde_settings and self._sde is None:
            raise ValueError("exploration=sde needs the actor that SAC's use_actor builds.")
        self.use_critics()
        self.use_temperature(alpha, initial_alpha, target_entropy)

    def td_target(self, batch: Batch, noise: Noise) -> Tensor:
        """Return the soft Bellman target of each row."""
        with torch.no_grad():
            q, entropy = self.q_and_entropy(self.target_critics, batch.next_obs, noise)
            return bootstrap(batch, q + self.temperature() * entropy)

    def update_critics(self, batch: Batch, noise: Noise) -> Losses:
        """Step the critics, and move their targets."""
        losses = self.fit_critics(batch, self.td_target(batch, noise))
        self.target_critics.follow(self.tau.value)
        return losses

    def update(self, batch: Batch, noise: Noise) -> Losses:
        return self.update_critics(batch, noise) | self.update_actor(batch, noise)

    # The methods that differ for state-dependent exploration.

    def use_actor(self, conditioned_sigma: bool) -> None:
        if self._sde_settings is None:
            super().use_actor(conditioned_sigma)
            return
        if not conditioned_sigma:
            raise ValueError(
                "conditioned_sigma must be true: under exploration=sde, the deviation depends on "
                "the state."
            )
        self.actor, self.log_std = self.network(self.action_map.size), None
        features = cut_before_output(self.actor)[1].in_features
        self._sde = StateDependentHead(
            features, self.action_map, *self._sde_settings, trains_features=True
        )
        self.actor_optimizer = self.optimize(self.actor, self._sde)

    def pi(self, obs: Obs) -> Gaussian:
        if self._sde is None:
            return super().pi(obs)
        trunk, output = cut_before_output(self.actor)
        features = trunk(obs)
        return self._sde(output(features).clamp(-_SDE_MEAN_BOUND, _SDE_MEAN_BOUND), features)

    # The methods that differ for Discrete actions.

    def discrete_pi(self, obs: Obs) -> Categorical:
        """Return the policy's distribution over the allowed actions."""
        return Categorical(self.allowed(self.actor(obs), obs))

    def act(self, obs: Obs, noise: Noise | None) -> Act:
        if self.action_map.continuous:
            return super().act(obs, noise)
        return Act(self.discrete_pi(obs).sample(noise))

    def q_and_entropy(
        self, critics: Network | Target, obs: Obs, noise: Noise
    ) -> tuple[Tensor, Tensor]:
        if self.action_map.continuous:
            return super().q_and_entropy(critics, obs, noise)
        pi = self.discrete_pi(obs)
        return (pi.log_probs.exp() * critics(obs).amin(0)).sum(-1), pi.entropy()

    def entropy_goal(self, obs: Obs) -> Tensor:
        if not self._masked:
            return super().entropy_goal(obs)
        # A mask lowers the most entropy there can be. A goal above that would raise alpha for ever.
        max_entropy: Tensor = (obs[MASK] != 0).sum(-1).clamp(min=1).log().mean()
        unmasked = math.log(max(self.actor.size, 2))  # of all the actions, and never 0
        return self.target_entropy.value * max_entropy / unmasked
