"""A trained policy, as a program uses it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.core.memory import blocks
from runner.core.spaces import Array, leaves, pick
from runner.core.spaces.batches import split_masks, split_observations
from runner.core.spaces.masks import MASK, UNMASKED, has_mask_beside, with_mask
from runner.core.spaces.padding import padded
from runner.core.spaces.records import action_type, as_value, env_action, pack, record_type
from runner.engine.mirror import Mirror
from runner.policies.acting import acting_space, carried_size, decide, takes_reward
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
        self._space = acting_space(policy)
        self._takes_masks = has_mask_beside(self._space)
        self._action_type = action_type(self.action_space, for_env=True)

    def reset(self) -> None:
        """Begin an episode. An agent with memory needs this, or it carries the last one on."""
        self._state = torch.zeros(1, carried_size(self._policy), dtype=torch.float32)
        self._has_acted = False

    def act(
        self, observation: Any, info: Mapping[str, Any] | None = None, *, reward: Any = None
    ) -> Any:
        """Return the env's action for one raw observation, without exploration.

        An agent that was trained with the action masks in `info` needs that too. One with
        rewards as an input needs the `reward` that came with the observation, but for the first.
        """
        rewards = torch.zeros(1, dtype=torch.float32)
        if self._has_acted and takes_reward(self._policy):
            if reward is None:
                raise ValueError(
                    "this agent has rewards as an input: call act(observation, reward=reward), "
                    "and reset() before each episode"
                )
            if np.size(reward) != 1 or not np.isfinite(reward):
                raise ValueError(f"the reward must be one finite number, and not {reward!r}")
            rewards += float(np.ravel(reward)[0])
        observation = self._with_mask(observation, info, "act(observation, info)")
        try:
            record = self._record(observation)
        except ValueError as error:
            raise ValueError(
                f"not an observation of {self._space}: {error}. For several, there is act_batch."
            ) from None
        (action,), state = self._decide(record, self._state, rewards)
        self._state, self._has_acted = self._state if state is None else state, True
        return env_action(self.action_space, action)

    def act_batch(self, observations: Any, infos: Any = None) -> Any:
        """Return an array with the action that `act` would give for each observation.

        `observations` and `infos` are lists, or are stacked as a Gymnasium vector env gives them.
        Dict and Tuple actions are stacked in that way too.
        """
        if carried_size(self._policy):
            raise ValueError("this agent carries state through an episode: call act for each step")
        try:
            records = self._records(observations, infos)
        except ValueError as error:
            raise ValueError(f"not a batch of observations of {self._space}: {error}") from None
        actions = np.empty(len(records), self._action_type)
        for block in blocks(len(records), _MOST_AT_ONCE):
            part = records[block]
            actions[block], _ = self._decide(
                part, torch.zeros(len(part), 0), torch.zeros(len(part))
            )
        return as_value(self.action_space, actions, lambda _, part: np.ascontiguousarray(part))

    def _with_mask(self, observation: Any, info: Mapping[str, Any] | None, call: str) -> Any:
        if not self._takes_masks:
            return observation
        if info is not None:
            return with_mask(self.action_space, observation, info)
        if not (isinstance(observation, Mapping) and UNMASKED in observation):
            raise ValueError(f"this agent needs the env's {MASK}: call {call}")
        return observation

    def _record(self, observation: Any) -> Array:
        return pack(self._space, padded(self._space, observation))

    def _records(self, batch: Any, infos: Any) -> Array:
        space: Any = self._space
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

    def _decide(
        self, records: Array, state: Tensor, rewards: Tensor
    ) -> tuple[Array, Tensor | None]:
        with torch.no_grad():
            obs = Mirror(records, torch.device("cpu")).tensors
            decision = decide(self._policy, obs, state, rewards, None)
        actions = np.zeros(len(records), self._action_type)
        for path, _ in leaves(self.action_space):
            pick(actions, path)[...] = pick(decision.env_action, path).numpy()
        return actions, decision.state

    def state_dict(self) -> dict[str, torch.Tensor]:
        """Return the weights, the targets, the optimizers' moments and the running statistics."""
        return dict(self._policy.state_dict())
