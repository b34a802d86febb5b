"""Soft actor-critic (Haarnoja et al., 2018, "Soft Actor-Critic Algorithms and Applications")."""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn

from runner.nets.distributions import Gaussian
from runner.nets.encoders import Obs
from runner.nets.rate import Rate
from runner.noise import Noise
from runner.policies.actor_critic import ActorCritic
from runner.policies.base import Act, Batch, Losses
from runner.settings import Number, Positive, Scheduled
from runner.spaces import Space

_LOG_STD_RANGE = (-20.0, 2.0)


class SAC(ActorCritic):
    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        *,
        alpha: Literal["auto"] | Scheduled,
        initial_alpha: Positive,
        target_entropy: Number | None,
        **settings: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **settings)
        size = self.action_map.size
        self.actor = self.network(2 * size)
        self.actor_optimizer = self.optimize(self.actor)
        self.use_critics()
        self.alpha = None if alpha == "auto" else Rate(alpha)
        if self.alpha is None:
            self.target_entropy = Rate(-size if target_entropy is None else target_entropy)
            self.log_alpha = nn.Parameter(torch.tensor(math.log(initial_alpha)))
            self.alpha_optimizer = self.optimize(self.log_alpha)

    def pi(self, obs: Obs) -> Gaussian:
        """The distribution before tanh."""
        mean, log_std = self.actor(obs).chunk(2, -1)
        return Gaussian(mean, log_std.clamp(*_LOG_STD_RANGE))

    def temperature(self) -> Tensor:
        return self.log_alpha.detach().exp() if self.alpha is None else self.alpha.value

    def act(self, obs: Obs, noise: Noise | None) -> Act:
        return Act(self.pi(obs).sample(noise).tanh())

    def update(self, batch: Batch, noise: Noise) -> Losses:
        alpha = self.temperature()
        with torch.no_grad():
            next_action, next_log_pi = self.pi(batch.next_obs).squashed_sample(noise)
            next_q = self.target_critics(batch.next_obs, next_action).squeeze(-1).amin(0)
            target = batch.reward + batch.discount * (next_q - alpha * next_log_pi)
        losses = self.fit_critics(batch, target)

        action, log_pi = self.pi(batch.obs).squashed_sample(noise)
        q = self.critics(batch.obs, action).squeeze(-1).amin(0)
        actor_loss = (alpha * log_pi - q).mean()
        self.actor_optimizer.step(actor_loss)

        entropy = -log_pi.detach().mean()
        if self.alpha is None:
            self.alpha_optimizer.step(self.log_alpha * (entropy - self.target_entropy.value))
        self.target_critics.follow(self.tau.value)
        return {**losses, "actor": actor_loss, "entropy": entropy, "alpha": alpha}
