"""A trained policy, as a program uses it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from runner.engine.mirror import Mirror
from runner.policies.base import Policy
from runner.spaces.masks import MASK, UNMASKED, with_mask
from runner.spaces.padding import padded
from runner.spaces.records import pack


class Agent:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        policy.eval()
        self.reset()
        self.observation_space = policy.observation_space
        self.action_space = policy.action_space

    def reset(self) -> None:
        """Begin an episode. Only a policy that carries state from step to step needs it."""
        self._state = torch.zeros(1, self._policy.state_size, dtype=torch.float32)

    def act(self, observation: Any, info: Mapping[str, Any] | None = None) -> Any:
        """The env's action for one raw observation, without exploration.

        An agent that was trained with the action masks in `info` needs that too.
        """
        space = self.observation_space
        if isinstance(space, spaces.Dict) and set(space) == {MASK, UNMASKED}:
            if info is not None:
                observation = with_mask(self.action_space, observation, info)
            elif not (isinstance(observation, Mapping) and UNMASKED in observation):
                raise ValueError(f"this agent needs the env's {MASK}: call act(observation, info)")
        try:
            record = pack(space, padded(space, observation))
        except ValueError as error:
            raise ValueError(f"not an observation of {space}: {error}") from None
        policy = self._policy
        with torch.no_grad():
            obs = policy.observe(Mirror(record, torch.device("cpu")).tensors)
            chosen, state = policy.act_from(self._state, obs, None)
            action = policy.action_map(chosen)[0]
        self._state = self._state if state is None else state
        if isinstance(self.action_space, spaces.Discrete):
            return int(action)
        return np.asarray(action.numpy(), self.action_space.dtype)

    def state_dict(self) -> dict[str, torch.Tensor]:
        """The networks, their targets, the optimizers' moments and the running statistics."""
        return dict(self._policy.state_dict())
