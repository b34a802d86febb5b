"""Conservative Q-learning (Kumar et al., 2020), in its CQL(H) form.

For a Box it is built on SAC. For Discrete actions it is double Q-learning, with no actor.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from runner.nets.candidates import on_many
from runner.nets.distributions import Categorical
from runner.nets.encoders import Obs
from runner.nets.rate import Rate
from runner.noise import Noise
from runner.policies.base import Act, Batch, Losses
from runner.policies.sac import SAC
from runner.settings import Count, Number, Scheduled
from runner.spaces import Space

_MOST_LOG_MULTIPLIER = math.log(1e6)


class CQL(SAC):
    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        *,
        conservative_weight: Scheduled,
        target_gap: Number | None,
        num_samples: Count,
        **settings: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **settings)
        self.conservative_weight = Rate(conservative_weight)
        self.target_gap, self.num_samples = target_gap, num_samples
        self.discrete = not self.action_map.continuous
        if self.discrete:
            del self.actor, self.actor_optimizer
        if target_gap is not None:
            self.log_multiplier = nn.Parameter(torch.zeros(()))
            self.multiplier_optimizer = self.optimize(self.log_multiplier, lr=self.critic_lr)

    def discrete_pi(self, obs: Obs) -> Categorical:
        return Categorical(self.allowed(self.critics(obs).mean(0), obs))

    def act(self, obs: Obs, noise: Noise | None) -> Act:
        return (
            Act(self.discrete_pi(obs).sample(noise)) if self.discrete else super().act(obs, noise)
        )

    def td_target(self, batch: Batch, noise: Noise) -> Tensor:
        """The value of the action that a test would take, without SAC's entropy bonus."""
        with torch.no_grad():
            action = self.act(batch.next_obs, None).action
            next_q = self.q(self.target_critics, batch.next_obs, action).amin(0)
            return batch.reward + batch.discount * next_q

    def proposals(self, batch: Batch, noise: Noise) -> tuple[Tensor, Tensor]:
        """Actions [3n, batch, size] and log-densities: uniform, and from pi now and next."""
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
        """For each critic, how far its soft maximum over all actions lies above the data's."""
        if self.discrete:
            soft_max = self.allowed(self.critics(batch.obs), batch.obs).logsumexp(-1)
        else:
            with torch.no_grad():
                actions, log_densities = self.proposals(batch, noise)
            q = on_many(self.critics, batch.obs, actions).squeeze(-1)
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
