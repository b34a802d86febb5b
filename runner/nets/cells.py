"""Recurrent cells in plain operations, which the engine can compile, and their unrolling."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

# The output first, and then an LSTM's cell state.
CellState: TypeAlias = tuple[Tensor, ...]

# The gates that keep the state start from these biases, so that the units' time scales run from one
# step to about twenty (after Tallec and Ollivier, 2018).
_KEEP_BIASES = (-1.0, 3.0)


class _Start(NamedTuple):
    restart: Tensor
    fresh: CellState
    carried: CellState


class Cell(nn.Module):
    """A gated cell. Its `input` layer is applied apart, to all the steps of a sequence at once."""

    gates: ClassVar[int]
    parts: ClassVar[int]  # of its state, each of `size` numbers

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.input = nn.Linear(inputs, self.gates * size)
        blocks = [nn.init.orthogonal_(torch.empty(size, size)) for _ in range(self.gates)]
        self.weight = nn.Parameter(torch.cat(blocks, 1))
        with torch.no_grad():  # in both cells, the second gate is the one that keeps
            self.input.bias.zero_()[size : 2 * size] = torch.linspace(*_KEEP_BIASES, size)

    def combine(self, projected: Tensor, recurrent: Tensor, state: CellState) -> CellState:
        """Return the next state, from the input's and the last output's share of each gate."""
        raise NotImplementedError

    def forward(self, x: Tensor, state: CellState) -> CellState:
        return self.combine(self.input(x), state[0] @ self.weight, state)

    def unroll(
        self, x: Tensor, restart: Tensor, fresh: CellState, carried: CellState | None = None
    ) -> CellState:
        """Return the state after each step of `x` [lanes, steps, inputs].

        Where `restart` [lanes, steps] is true, a step starts from `fresh` [lanes, steps, size], and
        not from the step before. Before the first comes `carried`, or else `fresh`. No gradient
        flows into either.
        """
        carried = carried or tuple(part[:, 0] for part in fresh)
        start = _Start(restart, *(tuple(p.detach() for p in each) for each in (fresh, carried)))
        projected = self.input(x)
        if not (torch.is_grad_enabled() and self.weight.requires_grad):
            return _stacked(_run(self, projected.unbind(1), self.weight, start)[0])
        states: CellState = _Unroll.apply(projected, self.weight, self, start)  # type: ignore[no-untyped-call]
        return states


class GRU(Cell):
    """The gated recurrent unit (Cho et al., 2014), with its reset gate after the product."""

    gates, parts = 3, 1

    def combine(self, projected: Tensor, recurrent: Tensor, state: CellState) -> CellState:
        (gate_x, new_x), (gate_h, new_h) = (
            each.split([2 * self.size, self.size], -1) for each in (projected, recurrent)
        )
        reset, keep = (gate_x + gate_h).sigmoid().chunk(2, -1)
        new = (new_x + reset * new_h).tanh()
        return (new + keep * (state[0] - new),)


class LSTM(Cell):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997), with a forget gate."""

    gates, parts = 4, 2

    def combine(self, projected: Tensor, recurrent: Tensor, state: CellState) -> CellState:
        write, keep, new, show = (projected + recurrent).chunk(4, -1)
        content = keep.sigmoid() * state[1] + write.sigmoid() * new.tanh()
        return show.sigmoid() * content.tanh(), content


CELLS: dict[str, type[Cell]] = {"gru": GRU, "lstm": LSTM}


def _run(
    cell: Cell, projected: Sequence[Tensor], weight: Tensor, start: _Start
) -> tuple[list[CellState], list[Tensor], list[Tensor]]:
    """Return, for each step, its state, the output that it started from, and that times weight."""
    states, outputs, products = [start.carried], [], []
    fresh = zip(*(part.unbind(1) for part in start.fresh), strict=True)
    for x, restart, new in zip(projected, start.restart[..., None].unbind(1), fresh, strict=True):
        state = tuple(torch.where(restart, *pair) for pair in zip(new, states[-1], strict=True))
        outputs.append(state[0])
        products.append(state[0] @ weight)
        if torch.is_grad_enabled() and x.requires_grad:  # the first depends on nothing that does
            products[-1].requires_grad_(True)
        states.append(cell.combine(x, products[-1], state))
    return states[1:], outputs, products


def _stacked(states: list[CellState]) -> CellState:
    return tuple(torch.stack(part, 1) for part in zip(*states, strict=True))


class _Unroll(torch.autograd.Function):
    """Unrolls a cell, and takes its weight's gradient in one product over all the steps.

    Plain autograd would write and add up a whole matrix for each step, which for a few lanes takes
    longer than all the rest.
    """

    @staticmethod
    def forward(ctx: Any, projected: Tensor, weight: Tensor, cell: Cell, start: _Start) -> Any:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(projected, weight)
        inputs = [x.detach().requires_grad_(True) for x in projected.unbind(1)]
        with torch.enable_grad():
            states, outputs, products = _run(cell, inputs, weight.detach(), start)
            stacked = _stacked(states)
        ctx.cell, ctx.start, ctx.inner = cell, start, (inputs, outputs, products, stacked)
        return tuple(part.detach() for part in stacked)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Tensor | None, ...]:
        if all(grad is None for grad in grads):
            return None, None, None, None
        projected, weight = ctx.saved_tensors
        inputs, outputs, products, stacked = ctx.inner
        if torch.is_grad_enabled():  # it will be differentiated again, so it needs the whole graph
            ends = [each.view_as(each).requires_grad_(True) for each in (projected, weight)]
            stacked = _stacked(_run(ctx.cell, ends[0].unbind(1), ends[1], ctx.start)[0])
            return (
                *torch.autograd.grad(_paired(stacked, grads), ends, create_graph=True),
                None,
                None,
            )
        found = torch.autograd.grad(_paired(stacked, grads), inputs + products, retain_graph=True)
        of_inputs, of_products = found[: len(inputs)], found[len(inputs) :]
        return torch.stack(of_inputs, 1), torch.cat(outputs).T @ torch.cat(of_products), None, None


def _paired(states: CellState, grads: Sequence[Tensor | None]) -> list[Tensor]:
    """Return scalars whose gradients are `grads`. Given those itself, autograd imports SymPy."""
    with torch.enable_grad():
        pairs = zip(states, grads, strict=True)
        return [(part * grad).sum() for part, grad in pairs if grad is not None]
