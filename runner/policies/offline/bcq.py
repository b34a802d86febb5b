"""Batch-constrained Q-learning."""

from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor

from runner.core.settings import Fraction, Multiplicity
from runner.nets import Network, Target
from runner.nets.distributions import Categorical, Gaussian
from runner.policies.actor_critic.base import ActorCritic
from runner.policies.base import Act, Batch, Losses, Noise, Obs, Space
from runner.policies.losses import bootstrap, mean_squared_error

# The authors' constants.
_LOGIT_DECAY = 0.01
_KL_WEIGHT = 0.5
_LATENT_CLIP = 0.5
_LOG_STD_RANGE = (-4.0, 15.0)


class BCQ(ActorCritic):
    """Batch-constrained Q-learning: the best action among those that the data makes likely.

    On a Box, a VAE proposes actions, the actor perturbs them to maximise Q, and the target takes
    the best (Fujimoto et al., 2019, "Off-Policy Deep Reinforcement Learning without Exploration").
    On Discrete actions it is double Q-learning over those that a cloned policy finds likely
    (Fujimoto et al., 2019, "Benchmarking Batch Deep Reinforcement Learning Algorithms").
    """

    action_spaces = (spaces.Box, spaces.Discrete)
    trainers = ("offline",)  # it never leaves the data, so it cannot explore
    latents: Tensor

    def __init__(
        self,
        *env_spaces: Space,
        threshold: Fraction,
        num_samples: Multiplicity,
        max_perturbation: Fraction,
        min_q_weight: Fraction,
        **settings: Any,
    ) -> None:
        super().__init__(*env_spaces, **settings)
        self.threshold, self.max_perturbation = threshold, max_perturbation
        self.min_q_weight = min_q_weight
        self.discrete = not self.action_map.continuous
        self.use_critics()
        if self.discrete:
            self.imitator = self.network(self.critics.size)
            self.imitator_optimizer = self.optimize(self.imitator)
            return
        size = self.action_map.size
        self.posterior = self.network(4 * size, action_size=size)
        self.decoder = self.network(size, action_size=2 * size)
        self.imitator_optimizer = self.optimize(self.posterior, self.decoder)
        self.actor = self.network(size, action_size=size)
        self.target_actor, self.actor_optimizer = Target(self.actor), self.optimize(self.actor)
        # Drawn once, so that without noise an observation always gets the same action.
        self.register_buffer("latents", torch.randn(num_samples, 1, 2 * size))

    def best_likely(self, obs: Obs) -> Tensor:
        """Return the best action of those at least `threshold` times as likely as the mode."""
        logits = self.allowed(self.imitator(obs), obs)
        unlikely = (logits - logits.amax(-1, keepdim=True)).exp() < self.threshold
        q = self.critics(obs).mean(0)
        return self.allowed(q, obs).masked_fill(unlikely, -torch.inf).argmax(-1)

    def candidates(self, actor: Network | Target, obs: Obs, latents: Tensor) -> Tensor:
        """Return [n, batch, size] actions from the VAE, each perturbed by the actor."""
        with torch.no_grad():
            actions = self.decoder.on_many(obs, latents.clamp(-_LATENT_CLIP, _LATENT_CLIP)).tanh()
        return (actions + self.max_perturbation * actor.on_many(obs, actions).tanh()).clamp(-1, 1)

    def act(self, obs: Obs, noise: Noise | None) -> Act:
        if self.discrete:
            return Act(self.best_likely(obs))
        latents = self.latents if noise is None else noise.normal(*self.latents.shape)
        actions = self.candidates(self.actor, obs, latents)
        best = self.critics.on_many(obs, actions)[0].argmax(0, keepdim=True)
        return Act(actions.gather(0, best.expand(-1, -1, actions.shape[-1]))[0])

    def imitation_loss(self, batch: Batch, noise: Noise) -> Tensor:
        """Return the cloned policy's cross-entropy, or for a Box the VAE's negative ELBO."""
        if self.discrete:
            logits = self.imitator(batch.obs)
            log_prob = Categorical(self.allowed(logits, batch.obs)).log_prob(batch.action)
            return _LOGIT_DECAY * logits.square().mean() - log_prob.mean()
        mean, log_std = self.posterior(batch.obs, batch.action).chunk(2, -1)
        posterior = Gaussian(mean, log_std.clamp(*_LOG_STD_RANGE))
        rebuilt = self.decoder(batch.obs, posterior.sample(noise)).tanh()
        prior = Gaussian(torch.zeros_like(mean), torch.zeros_like(mean))
        kl: Tensor = posterior.kl(prior).mean() / mean.shape[-1]
        return mean_squared_error(rebuilt, batch.action) + _KL_WEIGHT * kl

    def next_value(self, batch: Batch, noise: Noise) -> Tensor:
        """Return the best candidate's value at s', mixing the critics' minimum and maximum."""
        obs = batch.next_obs
        if self.discrete:
            q = self.q(self.target_critics, obs, self.best_likely(obs)).unsqueeze(1)
        else:
            samples, _, size = self.latents.shape
            latents = noise.normal(samples, len(batch.reward), size)
            actions = self.candidates(self.target_actor, obs, latents)
            q = self.target_critics.on_many(obs, actions).squeeze(-1)
        return (self.min_q_weight * q.amin(0) + (1 - self.min_q_weight) * q.amax(0)).amax(0)

    def update(self, batch: Batch, noise: Noise) -> Losses:
        imitation = self.imitation_loss(batch, noise)
        self.imitator_optimizer.step(imitation)
        with torch.no_grad():
            target = bootstrap(batch, self.next_value(batch, noise))
        losses = self.fit_critics(batch, target)
        if not self.discrete:
            latents = noise.normal(1, len(batch.reward), self.latents.shape[-1])
            action = self.candidates(self.actor, batch.obs, latents)[0]
            losses["actor"] = -self.q(self.critics, batch.obs, action)[0].mean()
            self.actor_optimizer.step(losses["actor"])
            self.target_actor.follow(self.tau.value)
        self.target_critics.follow(self.tau.value)
        return {**losses, "imitation": imitation}
