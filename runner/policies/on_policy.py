"""The contract between the on-policy trainer and its policies."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from runner.core.spaces import Array
from runner.policies.base import CarriesExtras, Obs, Policy, Update


class _Minibatch(NamedTuple):
    obs: Obs
    action: Tensor
    log_prob: Tensor
    value: Tensor
    advantage: Tensor
    target: Tensor


class Minibatch(CarriesExtras, _Minibatch):
    """Rows of a rollout. `log_prob` is of the policy that collected them."""


class Rollout(Protocol):
    """The rows of one collect, and the means to run a policy's updates on them."""

    rows: Array  # the transitions, env by env; each env's last row ends an episode
    estimates: Array  # log_prob, value, advantage and target for each row: the policy's to fill
    passes: int
    rng: np.random.Generator  # for draws in `learn`; it is saved with the run

    def assess(self) -> Array:
        """Return the policy's `assess` of every row, as log_prob, value and next_value."""

    def minibatches(self) -> Iterator[None]:
        """Make one shuffled pass. Each turn readies a minibatch, and counts as a gradient step."""

    def run(self, update: Update) -> None:
        """Run one of the policy's `updates` on the minibatch that is ready."""

    def latest(self, update: Update, name: str) -> float:
        """Return one of the values that the update last returned."""


def run_pass(rollout: Rollout, update: Update) -> None:
    """Run the update on each minibatch of a pass, as one native call if the rollout has a way."""
    if at_once := getattr(rollout, "run_pass", None):
        at_once(update)
        return
    for _ in rollout.minibatches():
        rollout.run(update)


class OnPolicy(Policy):
    """The base of algorithms that learn from a rollout once, and then drop it."""

    trainers = ("onpolicy",)
    step_cost = 1  # of a minibatch, in plain gradient steps; it tells whether compiling pays

    def learn(self, rollout: Rollout) -> None:
        """Learn from a rollout. This is ordinary Python, so control flow may depend on data."""
        raise NotImplementedError

    def assess(self, obs: Obs, action: Tensor, next_obs: Obs) -> tuple[Tensor, Tensor, Tensor]:
        """Return each row's log-probability, value and next value."""
        raise NotImplementedError
