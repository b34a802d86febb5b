"""The one way to act. Collecting, tests, `Agent` and export all go through it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from runner.core.spaces import Space
from runner.core.spaces.hiding import space_without, without
from runner.nets.memory import joined
from runner.policies.base import Noise, Obs, Policy
from runner.policies.on_policy import OnPolicy
from runner.policies.recurrence import STORED_STATE


class Decision(NamedTuple):
    """A policy's answer to a batch of observations."""

    action: Tensor  # on the policy's own scale, and flat
    env_action: Any  # a tensor, or nested dicts of them for a Dict or Tuple
    state: Tensor | None  # None where the policy carries nothing on
    extras: Mapping[str, Tensor]


def acting_space(policy: Policy) -> Space:
    """Return the observations that tests need: the env's, less what is for the critics only."""
    return space_without(policy.observation_space, policy._critic_only)


def carried_size(policy: Policy) -> int:
    """Return how many numbers `decide` carries through an episode: the policy's, then memory's."""
    return policy.state_size + (policy._recurrence.size if policy._recurrence else 0)


def takes_reward(policy: Policy) -> bool:
    """Return whether `decide` needs the reward of each env's last step."""
    return policy._recurrence is not None and policy._recurrence.takes_reward


def stored_fields(policy: Policy) -> Mapping[str, Any]:
    """Return the extra fields that `decide` fills in training, with their defaults."""
    if not (policy._recurrence and isinstance(policy, OnPolicy)):
        return policy.extra_fields
    return {**policy.extra_fields, STORED_STATE: np.zeros(policy._recurrence.size)}


def decide(
    policy: Policy, raw_obs: Obs, state: Tensor, reward: Tensor, noise: Noise | None
) -> Decision:
    """Act on the env's own observations. Without `noise`, the policy does not explore.

    At an episode's start, `state` and the last step's `reward` are zeros.
    """
    obs, recurrence = policy.observe(raw_obs), policy._recurrence
    visible = without(obs, policy._critic_only)
    if recurrence is None:
        action, next_state = act = policy.act_from(state, visible, noise)
        return Decision(action, policy.action_map(action), next_state, getattr(act, "extras", {}))
    own, remembered = state[:, : policy.state_size], state[:, policy.state_size :]
    remembered = recurrence.told(remembered, reward)
    moment = recurrence.moment(visible, remembered)
    action, next_own = act = policy.act_from(own, moment, noise)
    extras = getattr(act, "extras", {})
    if noise and isinstance(policy, OnPolicy):
        # A chunk may start at any row, so the critic's memory must keep up too.
        moment.current, extras = obs, {**extras, STORED_STATE: remembered}
        for memory in recurrence.memories:
            moment.state_before_next(memory)
    remembered = recurrence.next_state(moment, remembered, action)
    next_state = joined(own if next_own is None else next_own, remembered)
    return Decision(action, policy.action_map(action), next_state, extras)
