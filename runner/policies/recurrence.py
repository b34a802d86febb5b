"""What `policy.memory` adds to a policy: its networks' memories, and the state that they carry."""

from collections.abc import Callable, Collection
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor, nn

from runner.nets.actions import ActionMap
from runner.nets.cells import CELLS
from runner.nets.encoders import Obs
from runner.nets.memory import Chunks, History, Memory, Moment, Stretch, Successor, Windows, joined

CellName: TypeAlias = Literal["gru", "lstm"]
Feedback: TypeAlias = Literal["action", "reward"]

STORED_STATE = "memory_state"  # the extra field in which a rollout keeps what acting started from


class Recurrence:
    """Makes a policy's memories, and turns its batches into the histories that they need.

    Its state is the feedback, which is the previous action and reward, and then each cell's.
    """

    def __init__(
        self,
        actions: ActionMap,
        cell: CellName,
        size: int,
        inputs: Collection[Feedback],
        length: int,
        burn_in: int,
    ) -> None:
        self._actions, self._cell, self._cell_size = actions, CELLS[cell], size
        self.length, self.burn_in = length, burn_in
        self.inputs = tuple(sorted(set(inputs)))  # which are also the names of a row's fields
        self.takes_action, self.takes_reward = "action" in inputs, "reward" in inputs
        self._action_size = self.takes_action * actions.feature_size
        self._feedback_size = self.size = self._action_size + self.takes_reward
        self.memories: list[Memory] = []

    def after(self, encoder: nn.Module, features: int) -> tuple[Memory, int]:
        """Return the encoder with a new memory after it, and the size of its output."""
        cell = self._cell(features + self._feedback_size, self._cell_size)
        self.memories.append(Memory(encoder, cell, self.size))
        self.size += cell.parts * cell.size
        return self.memories[-1], features + cell.size

    def _feedback(self, action: Tensor, reward: Tensor) -> Tensor:
        parts = [self._actions.features(action)] if self.takes_action else []
        parts += [_squeezed(reward)] if self.takes_reward else []
        return torch.cat(parts, -1) if parts else reward[:, None][:, :0]

    def told(self, state: Tensor, reward: Tensor) -> Tensor:
        """Return the state with the reward that the last action has earned since."""
        if not self.takes_reward:
            return state
        action, _, cells = state.split([self._action_size, 1, self.size - self._feedback_size], -1)
        return joined(action, _squeezed(reward), cells)

    def overrule(self, state: Tensor, features: Tensor) -> None:
        """Change a state in place, as if the action with these features had been chosen."""
        if self.takes_action:
            state[:, : self._action_size] = features

    def moment(self, obs: Obs, state: Tensor) -> Moment:
        """Return the history of observations that are met in this state."""
        return Moment(obs, state[:, : self._feedback_size], state)

    def next_state(self, moment: Moment, state: Tensor, action: Tensor) -> Tensor:
        """Return the state after acting. A memory that was not asked stays as it was."""
        cells = (moment.reached.get(each) or each.own_part(state) for each in self.memories)
        feedback = self._feedback(action, state.new_zeros(state.shape[0]))
        return joined(feedback, *(part for cell in cells for part in cell))

    def successor(self, earlier: History, action: Tensor, reward: Tensor, obs: Obs) -> Successor:
        """Return the history of what these actions led to."""
        return Successor(obs, self._feedback(action, reward), earlier)

    def in_chunks(self, batch: Any, restart: Tensor) -> Any:
        """Return a Minibatch whose observations have their history."""
        state = batch.extras[STORED_STATE]
        feedback = state[:, : self._feedback_size]
        return batch._replace(obs=Chunks(batch.obs, feedback, state, restart, self.length))

    def in_windows(self, batch: Any, context: dict[str, Any], observe: Callable[[Obs], Obs]) -> Any:
        """Return a Batch whose observations have their history, from a WindowSampler's context."""
        steps, last = context["steps"], context["last"].reshape(-1, self.length)
        restart = steps["restart"].reshape(len(last), -1)
        gives = self._feedback(self._actions.flat(steps["action"]), steps["reward"])
        gets = gives = torch.unflatten(gives, 0, restart.shape)
        start, stop = self.burn_in, self.burn_in + self.length
        ending = gives[:, start:stop]
        if self.inputs:
            # A step is told what the one before it gave. A lane's first step is always a restart.
            gets = torch.where(restart[..., None], 0, torch.cat([gives[:, :1], gives[:, :-1]], 1))
            ending = gives[:, start:].gather(1, last[..., None].expand_as(ending))

        def stretch(obs: Obs, part: slice) -> Stretch:
            return Stretch(obs, gets[:, part], restart[:, part])

        before, after = (
            stretch(observe(context[name]), part) if name in context else None
            for name, part in (("before", slice(start)), ("after", slice(stop, None)))
        )
        history = Windows(before, stretch(batch.obs, slice(start, stop)), after, last)
        following = Successor(batch.next_obs, ending.flatten(0, 1), history)
        return batch._replace(obs=history, next_obs=following)


def _squeezed(reward: Tensor) -> Tensor:
    """Return rewards as a column, on a scale that keeps a large one from saturating the gates."""
    return (reward.sign() * reward.abs().log1p()).unsqueeze(-1)
