"""The one way to act. Collecting, tests, `Agent` and export all go through it."""

from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

from runner.policies.base import Noise, Obs, Policy


class Decision(NamedTuple):
    """A policy's answer to a batch of observations."""

    action: Tensor  # on the policy's own scale, as it is stored
    env_action: Tensor
    state: Tensor | None  # None where the policy carries nothing on
    extras: Mapping[str, Tensor]


def decide(policy: Policy, raw_obs: Obs, state: Tensor, noise: Noise | None) -> Decision:
    """Act on the env's own observations. Without `noise`, the policy does not explore."""
    action, next_state = act = policy.act_from(state, policy.observe(raw_obs), noise)
    return Decision(action, policy.action_map(action), next_state, getattr(act, "extras", {}))
