"""Soft actor-critic (Haarnoja et al., 2018, "Soft Actor-Critic Algorithms and Applications").

On discrete actions, exact sums take the place of samples (Christodoulou, 2019).
"""

import math
from typing import Any, ClassVar, Literal

import torch
from gymnasium import spaces
from torch import Tensor, nn

from runner.nets.distributions import Categorical, Gaussian
from runner.nets.encoders import Obs
from runner.nets.rate import Rate
from runner.noise import Noise
from runner.policies.actor_critic import ActorCritic
from runner.policies.base import Act, Batch, Losses
from runner.settings import Number, Positive, Scheduled
from runner.spaces import Space
from runner.spaces.masks import MASK, choice_count

_LOG_STD_RANGE = (-20.0, 2.0)


class SAC(ActorCritic):
    action_spaces: ClassVar[tuple[type[Space], ...]] = (spaces.Box, spaces.Discrete)

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        *,
        alpha: Literal["auto"] | Scheduled,
        initial_alpha: Positive,
        target_entropy: Number | None,
        conditioned_sigma: bool,
        **settings: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **settings)
        size, choices = self.action_map.size, choice_count(action_space)
        self.actor = self.network(choices or (2 * size if conditioned_sigma else size))
        self.log_std = None if choices or conditioned_sigma else nn.Parameter(torch.zeros(size))
        free = [] if self.log_std is None else [self.log_std]
        self.actor_optimizer = self.optimize(self.actor, *free)
        self.use_critics()
        self.alpha = None if alpha == "auto" else Rate(alpha)
        if self.alpha is None:
            if target_entropy is None:
                target_entropy = 0.5 * math.log(choices) if choices else -size
            elif choices and not 0 <= target_entropy <= math.log(choices):
                most = f"{math.log(choices):.3f}, the most that {choices} actions can have"
                raise ValueError(f"target_entropy must be from 0 to {most}.")
            self.target_entropy = Rate(target_entropy)
            self.log_alpha = nn.Parameter(torch.tensor(math.log(initial_alpha)))
            self.alpha_optimizer = self.optimize(self.log_alpha)

    def pi(self, obs: Obs) -> Gaussian:
        """For continuous actions: the distribution before tanh."""
        outputs = self.actor(obs)
        mean, log_std = outputs.chunk(2, -1) if self.log_std is None else (outputs, self.log_std)
        return Gaussian(mean, log_std.clamp(*_LOG_STD_RANGE))

    def discrete_pi(self, obs: Obs) -> Categorical:
        return Categorical(self.allowed(self.actor(obs), obs))

    def temperature(self) -> Tensor:
        return self.log_alpha.detach().exp() if self.alpha is None else self.alpha.value

    def act(self, obs: Obs, noise: Noise | None) -> Act:
        if self.action_map.continuous:
            return Act(self.pi(obs).sample(noise).tanh())
        return Act(self.discrete_pi(obs).sample(noise))

    def outlook(self, critics: nn.Module, obs: Obs, noise: Noise) -> tuple[Tensor, Tensor]:
        """For each row, what the least hopeful critic expects of the policy; and its entropy."""
        if self.action_map.continuous:
            action, log_pi = self.pi(obs).squashed_sample(noise)
            return critics(obs, action).squeeze(-1).amin(0), -log_pi
        pi = self.discrete_pi(obs)
        return (pi.log_probs.exp() * critics(obs).amin(0)).sum(-1), pi.entropy()

    def td_target(self, batch: Batch, noise: Noise) -> Tensor:
        with torch.no_grad():
            q, entropy = self.outlook(self.target_critics, batch.next_obs, noise)
            return batch.reward + batch.discount * (q + self.temperature() * entropy)

    def entropy_goal(self, obs: Obs) -> Tensor:
        if not self._masked:
            return self.target_entropy.value
        # It shrinks with the choice left. A goal out of reach would raise alpha without end.
        left: Tensor = (obs[MASK] != 0).sum(-1).clamp(min=1).log().mean()
        return self.target_entropy.value * left / math.log(max(self.actor.size, 2))

    def update_critics(self, batch: Batch, noise: Noise) -> Losses:
        losses = self.fit_critics(batch, self.td_target(batch, noise))
        self.target_critics.follow(self.tau.value)
        return losses

    def update_actor(self, batch: Batch, noise: Noise) -> Losses:
        alpha = self.temperature()
        q, entropy = self.outlook(self.critics, batch.obs, noise)
        loss = -(q + alpha * entropy).mean()
        self.actor_optimizer.step(loss)
        entropy = entropy.detach().mean()
        if self.alpha is None:
            self.alpha_optimizer.step(self.log_alpha * (entropy - self.entropy_goal(batch.obs)))
        return {"actor": loss, "entropy": entropy, "alpha": alpha}

    def update(self, batch: Batch, noise: Noise) -> Losses:
        return self.update_critics(batch, noise) | self.update_actor(batch, noise)
