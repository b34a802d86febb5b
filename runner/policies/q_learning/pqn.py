"""Parallelised Q-learning."""

from typing import Any

import torch
from torch import Tensor

from runner.core.settings import Fraction, ScheduledFraction
from runner.nets import Rate
from runner.nets.diagnostics import note
from runner.nets.distributions import select
from runner.policies.base import Act, Losses, Noise, Obs, Space
from runner.policies.losses import mean_squared_error
from runner.policies.neural import NeuralPolicy
from runner.policies.on_policy import Minibatch, OnPolicy, Rollout, run_pass
from runner.policies.q_learning.base import QLearning, combinations_refusal, epsilon_scores
from runner.replay.returns import gae


class PQN(NeuralPolicy, OnPolicy):
    """The parallelised Q-network (Gallici et al., 2024).

    Q(s, a) regresses on the λ-returns of a fresh rollout, G = r + gamma * ((1 - λ) * max Q(s', ·) +
    λ * G'), by the network that collected it. Layer norm and many envs keep that stable, in place
    of a target network and a buffer.
    """

    action_spaces = QLearning.action_spaces
    _joint_actions = True

    def __init__(
        self,
        *env_spaces: Space,
        gamma: Fraction,
        q_lambda: Fraction,
        epsilon: ScheduledFraction,
        **settings: Any,
    ) -> None:
        super().__init__(*env_spaces, **settings)
        self.gamma, self.q_lambda, self.epsilon = gamma, q_lambda, Rate(epsilon)
        (num_actions,) = self.action_map.choices
        self.q = self.network(num_actions)
        self.optimizer = self.optimize(self.q)

    @classmethod
    def refusal(cls, observation_space: Space, action_space: Space) -> str | None:
        reason = super().refusal(observation_space, action_space)
        return reason or combinations_refusal(action_space)

    def act(self, obs: Obs, noise: Noise | None) -> Act:
        scores = epsilon_scores(self.q(obs), self.epsilon.value, noise)
        return Act(self.allowed(scores, obs).argmax(-1))

    def value(self, obs: Obs) -> Tensor:
        """Return the Q of each row's best allowed action."""
        q = self.q(obs)
        return select(q, self.allowed(q, obs).argmax(-1))  # of a usual size, even if none is

    def assess(self, obs: Obs, action: Tensor, next_obs: Obs) -> tuple[Tensor, Tensor, Tensor]:
        value = self.value(obs)
        return torch.zeros_like(value), value, self.value(next_obs)  # no loss needs a probability

    def learn(self, rollout: Rollout) -> None:
        assessed = rollout.assess()
        value, next_value = assessed["value"], assessed["next_value"]
        # With V = max Q, the λ-return less V follows the recurrence of GAE.
        beyond_value = gae(rollout.rows, value, next_value, self.gamma, self.q_lambda)
        rollout.estimates["target"] = value + beyond_value
        for _ in range(rollout.passes):
            run_pass(rollout, self.update)

    def update(self, batch: Minibatch, noise: Noise) -> Losses:
        note("q_mean", q := select(self.q(batch.obs), batch.action))
        loss = 0.5 * mean_squared_error(q, batch.target)
        self.optimizer.step(loss)
        return {"q": loss}
