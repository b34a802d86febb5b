"""A trained policy, as a program uses it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from runner.core.memory import blocks
from runner.core.spaces import Array
from runner.core.spaces.batches import split_masks, split_observations
from runner.core.spaces.masks import MASK, UNMASKED, with_mask
from runner.core.spaces.padding import padded
from runner.core.spaces.records import pack, record_type
from runner.engine.mirror import Mirror
from runner.policies.acting import decide
from runner.policies.base import Policy

_MOST_AT_ONCE = 1024  # observations, which bounds the memory that a network needs


class Agent:
    """A trained policy that acts on raw observations. `runner.load` returns one."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        policy.eval()
        self.reset()
        self.observation_space = policy.observation_space
        self.action_space = policy.action_space
        space = self.observation_space
        self._takes_masks = isinstance(space, spaces.Dict) and set(space) == {MASK, UNMASKED}

    def reset(self) -> None:
        """Begin an episode. Only a policy that carries state from step to step needs it."""
        self._state = torch.zeros(1, self._policy.state_size, dtype=torch.float32)

    def act(self, observation: Any, info: Mapping[str, Any] | None = None) -> Any:
        """Return the env's action for one raw observation, without exploration.

        An agent that was trained with the action masks in `info` needs that too.
        """
        observation = self._with_mask(observation, info, "act(observation, info)")
        try:
            record = self._record(observation)
        except ValueError as error:
            raise ValueError(
                f"not an observation of {self.observation_space}: {error}. For several, there is "
                "act_batch."
            ) from None
        (action,), state = self._decide(record, self._state)
        self._state = self._state if state is None else state
        return int(action) if isinstance(self.action_space, spaces.Discrete) else np.asarray(action)

    def act_batch(self, observations: Any, infos: Any = None) -> Array:
        """Return an array with the action that `act` would give for each observation.

        `observations` and `infos` are lists, or are stacked as a Gymnasium vector env gives them.
        """
        if self._policy.state_size:
            raise ValueError("this agent carries state through an episode: call act for each step")
        try:
            records = self._records(observations, infos)
        except ValueError as error:
            raise ValueError(
                f"not a batch of observations of {self.observation_space}: {error}"
            ) from None
        space = self.action_space
        actions = np.empty((len(records), *(space.shape or ())), space.dtype)
        for block in blocks(len(records), _MOST_AT_ONCE):
            part = records[block]
            actions[block], _ = self._decide(part, torch.zeros(len(part), 0))
        return actions

    def _with_mask(self, observation: Any, info: Mapping[str, Any] | None, call: str) -> Any:
        if not self._takes_masks:
            return observation
        if info is not None:
            return with_mask(self.action_space, observation, info)
        if not (isinstance(observation, Mapping) and UNMASKED in observation):
            raise ValueError(f"this agent needs the env's {MASK}: call {call}")
        return observation

    def _record(self, observation: Any) -> Array:
        return pack(self.observation_space, padded(self.observation_space, observation))

    def _records(self, batch: Any, infos: Any) -> Array:
        space: Any = self.observation_space
        kind = record_type(space)
        is_stacked = isinstance(batch, np.ndarray) and batch.ndim and batch.shape[1:] == space.shape
        if is_stacked and not kind.names:
            return np.array(batch, kind.base, order="C")
        has_masks = isinstance(batch, Mapping) and UNMASKED in batch
        rows = split_observations(
            space[UNMASKED] if self._takes_masks and not has_masks else space, batch
        )
        masks: Any = [None] * len(rows)
        if self._takes_masks and infos is not None:
            masks = split_masks(infos, len(rows))
        records = np.zeros(len(rows), kind)
        for place, (row, info) in enumerate(zip(rows, masks, strict=True)):
            row = self._with_mask(row, info, "act_batch(observations, infos)")
            records[place] = self._record(row)[0]
        return records

    def _decide(self, records: Array, state: Tensor) -> tuple[Array, Tensor | None]:
        with torch.no_grad():
            obs = Mirror(records, torch.device("cpu")).tensors
            decision = decide(self._policy, obs, state, None)
        return np.asarray(decision.env_action.numpy(), self.action_space.dtype), decision.state

    def state_dict(self) -> dict[str, torch.Tensor]:
        """Return the weights, the targets, the optimizers' moments and the running statistics."""
        return dict(self._policy.state_dict())
