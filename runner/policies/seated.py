"""A group's policy as one agent of a game uses it."""

from typing import Any

import torch
from torch import Tensor, nn

from runner.core import trees
from runner.core.spaces import pick
from runner.core.spaces.seat_inputs import IDENTITY, SeatInputs
from runner.policies.base import Act, Noise, Obs, Policy


class Seated(Policy):
    """Takes an agent's own observations, and adds what the policy had beside them in training.

    `name` is the agent's, and `group` has the names of all that share the policy.
    """

    def __init__(self, policy: Policy, inputs: SeatInputs, name: str, group: list[str]) -> None:
        nn.Module.__init__(self)
        self.policy, self._inputs, self._number = policy, inputs, group.index(name)
        self.name = name
        self.observation_space, self.action_space = inputs.own, policy.action_space
        self.action_map, self.state_size = policy.action_map, policy.state_size
        self._recurrence, self._critic_only = policy._recurrence, policy._critic_only

    def observe(self, raw: Obs) -> Obs:
        if self._inputs.space is self._inputs.own:
            return self.policy.observe(raw)
        paths = self._inputs.paths.items()
        parts = {whole: pick(raw, own) for own, whole in paths if not self._is_hidden(whole)}
        if self._inputs.identities:
            rows = next(iter(parts.values())).shape[0]
            parts[*self._inputs.root, IDENTITY] = torch.full((rows,), self._number)
        return self.policy.observe(trees.nested(parts, {}))

    def _is_hidden(self, path: tuple[str, ...]) -> bool:
        return any(path[: len(each)] == each for each in self._critic_only)

    def act_from(self, state: Tensor, obs: Obs, noise: Noise | None) -> Act:
        return self.policy.act_from(state, obs, noise)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.policy.state_dict(*args, **kwargs)
