"""What the policy-gradient family shares: an actor, a critic, and advantages."""

import math
from contextlib import nullcontext
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn

from runner.core.settings import Fraction, Number, Scheduled
from runner.nets import Network, Rate
from runner.nets.diagnostics import note
from runner.nets.distributions import Distribution, GlobalNoise
from runner.nets.heads import ActionHead
from runner.nets.layers import init_orthogonal
from runner.nets.normalizers import Moments
from runner.nets.sde import Exploration, Period, StateDependentHead
from runner.policies.base import ANY_ACTIONS, Act, Noise, Obs, Space
from runner.policies.on_policy import Minibatch, OnPolicy, Rollout, run_pass
from runner.policies.with_critics import WithCritics
from runner.replay.returns import gae


class PolicyGradient(WithCritics, OnPolicy):
    """The base of on-policy algorithms with an actor, a state-value critic, and GAE."""

    action_spaces = ANY_ACTIONS
    _trains_encoder_jointly = True
    # Whether sde's deviation passes gradients on to the trunk. Stable-Baselines3's PPO does not.
    _trains_sde_features: ClassVar[bool] = False

    def __init__(
        self,
        *env_spaces: Space,
        gamma: Fraction,
        gae_lambda: Fraction,
        shared_trunk: bool,
        normalize_value: bool,
        normalize_advantage: bool,
        recompute_advantage: bool,
        action_bound: Literal["clip", "tanh"],
        log_std_init: Number,
        deterministic_test: bool,
        critic_lr: Scheduled | None = None,
        exploration: Exploration = None,
        sde_period: Period = None,
        **settings: Any,
    ) -> None:
        super().__init__(*env_spaces, **settings)
        self.gamma, self.gae_lambda = gamma, gae_lambda
        self.normalize_advantage = normalize_advantage
        self.recompute_advantage = recompute_advantage
        self.deterministic_test = deterministic_test
        for part in self.action_map.arrays().values():
            part.squash = action_bound == "tanh"
        self.returns = Moments() if normalize_value else None

        if self._body_plan.dropout:
            raise ValueError("dropout would make the actor differ from itself. Use critic_dropout.")
        if shared_trunk and (self._sets_critics_apart or critic_lr is not None):
            raise ValueError("under shared_trunk there is one network, so no critic_ key applies.")

        self.actor = self.network(None)
        with self._building_critics():
            self.critic: Network = self.actor if shared_trunk else self.network(None)
        self.head: ActionHead | StateDependentHead
        if exploration == "sde":
            layout, trains = (self.actor.size, self.action_map), self._trains_sde_features
            self.head = StateDependentHead(
                *layout, log_std_init, sde_period, trains_features=trains
            )
        else:
            self.head = ActionHead(self.action_space, log_std_init)
        self.actor_out = nn.Linear(self.actor.size, self.head.size)
        self.critic_out = nn.Linear(self.critic.size, 1)
        for trunk, plan in ((self.actor, self._body_plan), (self.critic, self._critic_plan)):
            if plan.kind == "mlp":
                trunk.init_layers(math.sqrt(2))
        # A small last layer starts the policy near uniform (Andrychowicz et al., 2021).
        init_orthogonal(self.actor_out, 0.01)
        init_orthogonal(self.critic_out, 1.0)
        if critic_lr is not None:
            self.critic_lr = Rate(critic_lr)
            self._own_rates += [(shared, self.lr) for shared, _ in self._shared_encoder]
            self._own_rates += [(self.critic, self.critic_lr), (self.critic_out, self.critic_lr)]

    def pi(self, obs: Obs, features: Tensor | None = None) -> Distribution:
        """Return the policy's distribution. `features` are the trunk's, if they are at hand."""
        features = self.actor(obs) if features is None else features
        outputs = self.allowed(self.actor_out(features), obs)
        if isinstance(self.head, StateDependentHead):
            return self.head(outputs, features)
        return self.head(outputs)

    def value(self, obs: Obs, features: Tensor | None = None) -> Tensor:
        """Return V(s) for each row. `features` are the trunk's, if they are at hand."""
        values: Tensor = self.critic_out(self.critic(obs) if features is None else features)
        return values.squeeze(-1)

    def pi_and_value(self, obs: Obs) -> tuple[Distribution, Tensor]:
        """Return `pi` and `value`, with one pass through a shared trunk or encoder."""
        shared = self.actor(obs) if self.critic is self.actor else None
        with self._shared_encoder[0][0].once() if self._shared_encoder else nullcontext():
            return self.pi(obs, shared), self.value(obs, shared)

    def act(self, obs: Obs, noise: Noise | None) -> Act:
        if noise is None and not self.deterministic_test:
            noise = GlobalNoise(self.actor_out.weight.device)
        return Act(self.pi(obs).sample(noise))

    def assess(self, obs: Obs, action: Tensor, next_obs: Obs) -> tuple[Tensor, Tensor, Tensor]:
        pi, value = self.pi_and_value(obs)
        return pi.log_prob(action), value, self.value(next_obs)

    def advantage(self, batch: Minibatch) -> Tensor:
        """Return the minibatch's advantages, standardised if the settings ask for that."""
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
                if done == 0 and (spread := np.var(value + advantage)) > 0:
                    note("explained_variance", float(1 - np.var(advantage) / spread))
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
        """Make one pass over the rollout. Return False to end the passes early."""
        run_pass(rollout, self.update)
        return True
