"""An encoder with a memory, and the histories that it is given in place of observations.

A network recalls from its history each time that it is called. So a loss is written as for flat
observations, and a target network, or one that was just stepped, uses its own weights throughout.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from runner.core.errors import UsageError
from runner.nets.cells import Cell, CellState
from runner.nets.encoders import Obs

_NO_TENSOR = (
    "With policy.memory, obs and next_obs are no tensors, since they carry their history. Give "
    "them to a network whole. The plain observations are in obs.current."
)


class Memory(nn.Module):
    """An encoder, then a cell. It returns the encoder's features beside the cell's output.

    The cell's state lies at `offset` in the policy's.
    """

    def __init__(self, encoder: nn.Module, cell: Cell, offset: int) -> None:
        super().__init__()
        self.encoder, self.cell, self.offset = encoder, cell, offset

    def own_part(self, state: Tensor) -> CellState:
        """Return the cell's share of a policy's state."""
        size = self.cell.size
        return tuple(state.narrow(-1, self.offset, self.cell.parts * size).split(size, -1))

    def forward(self, history: "History") -> Tensor:
        if not isinstance(history, History):
            raise UsageError(
                "A network with policy.memory needs what came before its observations. Give it "
                "the obs of act, or a batch's obs or next_obs, unchanged."
            )
        features, state = history.recall(self)
        return torch.cat([features, state[0]], -1)


class History:
    """A batch of observations, `current`, with the steps that led to each.

    `feedback` has the previous action and reward of each, as far as they are inputs.
    """

    def __init__(self, current: Obs, feedback: Tensor) -> None:
        self.current, self.feedback = current, feedback

    def __getitem__(self, key: str) -> Any:
        return self.current[key] if isinstance(key, str) else self._refuse()

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{name}: {_NO_TENSOR}")

    @classmethod
    def _refuse(cls, *_: Any, **__: Any) -> Any:
        raise UsageError(_NO_TENSOR)

    __torch_function__ = __add__ = __sub__ = __mul__ = __truediv__ = _refuse

    def recall(self, memory: Memory) -> tuple[Tensor, CellState]:
        """Return each row's features, and the state that the memory is in once it has seen them."""
        raise NotImplementedError

    def state_before_next(self, memory: Memory) -> CellState:
        """Return the state in which each row's `next_obs` finds the memory."""
        raise NotImplementedError


class Moment(History):
    """Observations whose past is summed up in a policy's `state`, as in acting.

    It keeps what each memory came to, so no weight may change while it is in use.
    """

    def __init__(self, current: Obs, feedback: Tensor, state: Tensor) -> None:
        super().__init__(current, feedback)
        self._state, self.reached = state, dict[Memory, CellState]()

    def recall(self, memory: Memory) -> tuple[Tensor, CellState]:
        features = memory.encoder(self.current)
        state = memory.cell(joined(features, self.feedback), memory.own_part(self._state))
        self.reached[memory] = state
        return features, state

    def state_before_next(self, memory: Memory) -> CellState:
        return self.reached.get(memory) or self.recall(memory)[1]


class Successor(History):
    """The `next_obs` of another history's rows, which may be the last of an episode."""

    def __init__(self, current: Obs, feedback: Tensor, earlier: History) -> None:
        super().__init__(current, feedback)
        self._earlier = earlier

    def recall(self, memory: Memory) -> tuple[Tensor, CellState]:
        state = self._earlier.state_before_next(memory)
        features = memory.encoder(self.current)
        return features, memory.cell(joined(features, self.feedback), state)


class Chunks(History):
    """Rows of a rollout, as lanes of `length` steps, each with the `state` that acting had.

    A row with `restart` starts from that, and any other from the row before it. The last lane is
    filled up after its last row, so no row depends on the filling, and no loss sees it.
    """

    def __init__(
        self, current: Obs, feedback: Tensor, state: Tensor, restart: Tensor, length: int
    ) -> None:
        super().__init__(current, feedback)
        self._state, self._restart = state, restart
        self._length = min(length, len(restart))

    def _lanes(self, rows: Tensor) -> Tensor:
        if short := -len(rows) % self._length:
            rows = torch.cat([rows, rows.new_zeros(short, *rows.shape[1:])])
        return torch.unflatten(rows, 0, (-1, self._length))

    def recall(self, memory: Memory) -> tuple[Tensor, CellState]:
        features = memory.encoder(self.current)
        inputs = self._lanes(joined(features, self.feedback))
        fresh = tuple(map(self._lanes, memory.own_part(self._state)))
        states = memory.cell.unroll(inputs, self._lanes(self._restart), fresh)
        return features, tuple(part.flatten(0, 1)[: len(features)] for part in states)


class Stretch(NamedTuple):
    """Consecutive steps of each lane. `obs` is flat, and the others are [lanes, steps, ...]."""

    obs: Obs
    feedback: Tensor
    restart: Tensor  # where the step before is not the one that led here


class Windows(History):
    """Replayed rows, as lanes of consecutive steps. A memory starts from zeros.

    It first runs through `before` without gradients: the burn-in (Kapturowski et al., 2019).
    `after` has the further steps that n-step returns reach, and `last` [lanes, steps] says at which
    step of `rows` and `after` each row's return ends.
    """

    def __init__(
        self, before: Stretch | None, rows: Stretch, after: Stretch | None, last: Tensor
    ) -> None:
        super().__init__(rows.obs, rows.feedback)
        self._before, self._rows, self._after, self._last = before, rows, after, last

    def _through_rows(self, memory: Memory) -> tuple[Tensor, CellState]:
        with torch.no_grad():
            earlier = self._before and _through(memory, self._before, None)[1]
        return _through(memory, self._rows, earlier)

    def recall(self, memory: Memory) -> tuple[Tensor, CellState]:
        features, states = self._through_rows(memory)
        return features, tuple(part.flatten(0, 1) for part in states)

    def state_before_next(self, memory: Memory) -> CellState:
        _, states = self._through_rows(memory)
        if self._after is not None:
            pairs = zip(states, _through(memory, self._after, states)[1], strict=True)
            places = self._last.unsqueeze(-1).expand(-1, -1, memory.cell.size)
            states = tuple(torch.cat(pair, 1).gather(1, places) for pair in pairs)
        return tuple(part.flatten(0, 1) for part in states)


def _through(
    memory: Memory, stretch: Stretch, earlier: CellState | None
) -> tuple[Tensor, CellState]:
    """Return a stretch's features and states. It carries on from the last of `earlier`."""
    features, restart, cell = memory.encoder(stretch.obs), stretch.restart, memory.cell
    inputs = joined(torch.unflatten(features, 0, restart.shape), stretch.feedback)
    zeros = (features.new_zeros(()).expand(*restart.shape, cell.size),) * cell.parts
    carried = earlier and tuple(part[:, -1] for part in earlier)
    return features, cell.unroll(inputs, restart, zeros, carried)


def joined(*columns: Tensor) -> Tensor:
    """Return the tensors side by side. The engine would leave an empty one to torch."""
    filled = [each for each in columns if each.shape[-1]]
    return torch.cat(filled, -1) if len(filled) > 1 else filled[0]
