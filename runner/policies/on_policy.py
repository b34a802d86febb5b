"""The contract between the on-policy trainer and its policies."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from runner.nets.encoders import Obs
from runner.policies.base import Policy, Update
from runner.spaces import Array


class Minibatch(NamedTuple):
    """Rows of a rollout. `log_prob` is of the policy that collected them."""

    obs: Obs
    action: Tensor
    log_prob: Tensor
    value: Tensor
    advantage: Tensor
    target: Tensor


class Rollout(Protocol):
    rows: Array  # the transitions, env by env; each env's last row ends an episode
    estimates: Array  # log_prob, value, advantage and target for each row: the policy's to fill
    passes: int
    rng: np.random.Generator  # for draws in `learn`; it is saved with the run

    def assess(self) -> Array:
        """The policy's `assess` of every row, with the fields log_prob, value and next_value."""

    def minibatches(self) -> Iterator[None]:
        """One shuffled pass. Each turn readies a minibatch, and counts as a gradient step."""

    def run(self, update: Update) -> None:
        """Run one of the policy's `updates` on the minibatch that is ready."""

    def latest(self, update: Update, name: str) -> float:
        """One of the values that the update last returned."""


class OnPolicy(Policy):
    """`learn` is ordinary Python, so the control flow that depends on data goes there."""

    trainers = ("onpolicy",)
    step_cost = 1  # of a minibatch, in plain gradient steps; it tells whether compiling pays

    def learn(self, rollout: Rollout) -> None:
        raise NotImplementedError

    def assess(self, obs: Obs, action: Tensor, next_obs: Obs) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's log-probability, value and next value."""
        raise NotImplementedError
