"""What the policy-gradient family shares: an actor, a critic, and advantages."""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn

from runner.data.returns import gae
from runner.nets.distributions import Distribution, GlobalNoise
from runner.nets.encoders import Obs
from runner.nets.heads import ActionHead
from runner.nets.layers import init_orthogonal
from runner.nets.normalizers import Moments
from runner.noise import Noise
from runner.policies.base import Act
from runner.policies.neural import NeuralPolicy
from runner.policies.on_policy import Minibatch, OnPolicy, Rollout
from runner.settings import Fraction, Number
from runner.spaces import Space


class PolicyGradient(NeuralPolicy, OnPolicy):
    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        *,
        gamma: Fraction,
        gae_lambda: Fraction,
        shared_trunk: bool,
        normalize_value: bool,
        normalize_advantage: bool,
        recompute_advantage: bool,
        action_bound: Literal["clip", "tanh"],
        log_std_init: Number,
        deterministic_test: bool,
        **settings: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **settings)
        self.gamma, self.gae_lambda = gamma, gae_lambda
        self.normalize_advantage = normalize_advantage
        self.recompute_advantage = recompute_advantage
        self.deterministic_test = deterministic_test
        self.action_map.squash = action_bound == "tanh"
        self.returns = Moments() if normalize_value else None

        self.actor = self.network(None)
        self.critic = self.actor if shared_trunk else self.network(None)
        self.head = ActionHead(action_space, log_std_init)
        self.actor_out = nn.Linear(self.actor.size, self.head.size)
        self.critic_out = nn.Linear(self.critic.size, 1)
        for trunk in (self.actor, self.critic):
            init_orthogonal(trunk.layers, math.sqrt(2))
        # A small last layer starts the policy near uniform (Andrychowicz et al., 2021).
        init_orthogonal(self.actor_out, 0.01)
        init_orthogonal(self.critic_out, 1.0)

    def pi(self, obs: Obs, features: Tensor | None = None) -> Distribution:
        outputs = self.actor_out(self.actor(obs) if features is None else features)
        distribution: Distribution = self.head(self.allowed(outputs, obs))
        return distribution

    def value(self, obs: Obs, features: Tensor | None = None) -> Tensor:
        values: Tensor = self.critic_out(self.critic(obs) if features is None else features)
        return values.squeeze(-1)

    def pi_and_value(self, obs: Obs) -> tuple[Distribution, Tensor]:
        shared = self.actor(obs) if self.critic is self.actor else None
        return self.pi(obs, shared), self.value(obs, shared)

    def act(self, obs: Obs, noise: Noise | None) -> Act:
        if noise is None and not self.deterministic_test:
            noise = GlobalNoise(self.actor_out.weight.device)
        return Act(self.pi(obs).sample(noise))

    def assess(self, obs: Obs, action: Tensor, next_obs: Obs) -> tuple[Tensor, Tensor, Tensor]:
        pi, value = self.pi_and_value(obs)
        return pi.log_prob(action), value, self.value(next_obs)

    def advantage(self, batch: Minibatch) -> Tensor:
        advantage = batch.advantage
        if not self.normalize_advantage or len(advantage) == 1:
            return advantage
        return (advantage - advantage.mean()) / (advantage.std() + 1e-8)

    def learn(self, rollout: Rollout) -> None:
        # With normalize_value, the critic predicts returns in units of their deviation.
        scale = 1.0 if self.returns is None else float(self.returns.std())
        estimates = rollout.estimates
        for done in range(rollout.passes):
            if done == 0 or self.recompute_advantage:
                assessed = rollout.assess()
                if done == 0:
                    estimates["log_prob"] = assessed["log_prob"]
                value, next_value = scale * assessed["value"], scale * assessed["next_value"]
                advantage = gae(rollout.rows, value, next_value, self.gamma, self.gae_lambda)
                estimates["value"], estimates["advantage"] = assessed["value"], advantage
                estimates["target"] = (value + advantage) / scale
            if not self.learn_pass(rollout):
                break
        if self.returns is not None:
            self.returns.add(torch.from_numpy(scale * estimates["target"]))
            # A larger unit must not inflate the predictions, or they would raise it again, without
            # end. So the last layer shrinks to match, as in Pop-Art (van Hasselt et al., 2016).
            with torch.no_grad():
                for parameter in self.critic_out.parameters():
                    parameter.mul_((scale / self.returns.std()).clamp(max=1))

    def learn_pass(self, rollout: Rollout) -> bool:
        """One pass over the rollout. False ends the passes early."""
        for _ in rollout.minibatches():
            rollout.run(self.update)
        return True
