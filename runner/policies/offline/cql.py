"""Conservative Q-learning."""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn

from runner.core.settings import Multiplicity, Number, Positive, Scheduled
from runner.core.spaces.masks import choice_count
from runner.nets import Rate
from runner.nets.distributions import Categorical
from runner.policies.actor_critic.sac import SoftActorParts
from runner.policies.base import Act, Batch, Losses, Noise, Obs, Space
from runner.policies.losses import bootstrap

_MOST_LOG_MULTIPLIER = math.log(1e6)


class CQL(SoftActorParts):
    """Conservative Q-learning, in its CQL(H) form (Kumar et al., 2020).

    The critics minimise the TD error plus `conservative_weight` * E[logsumexp Q(s, ·) - Q(s, a)],
    with a from the data. On a Box it has SAC's actor. On Discrete actions it is double Q-learning.
    """

    def __init__(
        self,
        *env_spaces: Space,
        alpha: Literal["auto"] | Scheduled,
        initial_alpha: Positive,
        target_entropy: Number | None,
        conditioned_sigma: bool,
        conservative_weight: Scheduled,
        target_gap: Number | None,
        num_samples: Multiplicity,
        **settings: Any,
    ) -> None:
        super().__init__(*env_spaces, **settings)
        self.discrete = not self.action_map.continuous
        if self.discrete:
            # Drawn and dropped, so that a seed gives the critics that it always has.
            self.network(choice_count(self.action_space))
        else:
            self.use_actor(conditioned_sigma)
        self.use_critics()
        self.use_temperature(alpha, initial_alpha, target_entropy)  # in checkpoints of both forms
        self.conservative_weight = Rate(conservative_weight)
        self.target_gap, self.num_samples = target_gap, num_samples
        if target_gap is not None:
            self.log_multiplier = nn.Parameter(torch.zeros(()))
            self.multiplier_optimizer = self.optimize(self.log_multiplier, lr=self.critic_lr)

    def discrete_pi(self, obs: Obs) -> Categorical:
        """Return the softmax of the critics' mean Q, over the allowed actions."""
        return Categorical(self.allowed(self.critics(obs).mean(0), obs))

    def act(self, obs: Obs, noise: Noise | None) -> Act:
        if self.discrete:
            return Act(self.discrete_pi(obs).sample(noise))
        return super().act(obs, noise)

    def td_target(self, batch: Batch, noise: Noise) -> Tensor:
        """Return the Bellman target at the action that a test would take, with no entropy bonus."""
        with torch.no_grad():
            action = self.act(batch.next_obs, None).action
            next_q = self.q(self.target_critics, batch.next_obs, action).amin(0)
            return bootstrap(batch, next_q)

    def proposals(self, batch: Batch, noise: Noise) -> tuple[Tensor, Tensor]:
        """Return actions [3n, batch, size] and their log-densities: uniform, π(s) and π(s')."""
        uniform = 2 * noise.uniform(self.num_samples, *batch.action.shape) - 1
        actions = [uniform]
        log_densities = [torch.full_like(uniform[..., 0], -self.action_map.size * math.log(2))]
        for obs in (batch.obs, batch.next_obs):
            pi = self.pi(obs)
            pi.mean = pi.mean.expand(self.num_samples, -1, -1)
            action, log_pi = pi.squashed_sample(noise)
            actions.append(action)
            log_densities.append(log_pi)
        return torch.cat(actions), torch.cat(log_densities)

    def gap(self, batch: Batch, noise: Noise) -> Tensor:
        """Return E[logsumexp Q(s, ·) - Q(s, a)] for each critic."""
        if self.discrete:
            soft_max = self.allowed(self.critics(batch.obs), batch.obs).logsumexp(-1)
        else:
            with torch.no_grad():
                actions, log_densities = self.proposals(batch, noise)
            q = self.critics.on_many(batch.obs, actions).squeeze(-1)
            soft_max = (q - log_densities).logsumexp(1)  # by importance sampling (appendix F)
        return (soft_max - self.q(self.critics, batch.obs, batch.action)).mean(1)

    def update(self, batch: Batch, noise: Noise) -> Losses:
        gap, weight = self.gap(batch, noise), self.conservative_weight.value
        losses = {"gap": gap.mean()}
        if self.target_gap is not None:
            multiplier = self.log_multiplier.clamp(max=_MOST_LOG_MULTIPLIER).exp()
            weight = losses["conservative_weight"] = weight * multiplier.detach()
            self.multiplier_optimizer.step(multiplier * (self.target_gap - gap.detach().mean()))
        # Halved as the squared error is, so that published weights keep their meaning.
        losses |= self.fit_critics(batch, self.td_target(batch, noise), 0.5 * weight * gap.sum())
        self.target_critics.follow(self.tau.value)
        return losses if self.discrete else losses | self.update_actor(batch, noise)
