"""The recurrent cells, held against torch's own and against numerical gradients."""

import pytest
import torch
from torch import nn

from runner.nets.cells import CELLS

LANES, STEPS, INPUTS, SIZE = 3, 5, 2, 4


def cell_and_inputs(name):
    torch.manual_seed(0)
    cell = CELLS[name](INPUTS, SIZE).double()
    fresh = tuple(torch.randn(cell.parts, LANES, STEPS, SIZE).double())
    return cell, torch.randn(LANES, STEPS, INPUTS).double(), torch.rand(LANES, STEPS) < 0.3, fresh


@pytest.mark.parametrize(("name", "kind"), [("gru", nn.GRU), ("lstm", nn.LSTM)])
def test_outputs_and_gradients_equal_those_of_torch(name, kind):
    cell, x, restart, fresh = cell_and_inputs(name)
    theirs = kind(INPUTS, SIZE, batch_first=True).double()
    with torch.no_grad():
        theirs.weight_ih_l0.copy_(cell.input.weight)
        theirs.bias_ih_l0.copy_(cell.input.bias)
        theirs.weight_hh_l0.copy_(cell.weight.T)
        theirs.bias_hh_l0.zero_()
    first = tuple(part[None, :, 0].contiguous() for part in fresh)
    expected = theirs(x, first if name == "lstm" else first[0])[0]
    outputs = cell.unroll(x, torch.zeros_like(restart), fresh)[0]
    torch.testing.assert_close(outputs, expected)
    for each in (outputs, expected):
        each.sin().sum().backward()
    torch.testing.assert_close(cell.weight.grad.T, theirs.weight_hh_l0.grad)
    torch.testing.assert_close(cell.input.weight.grad, theirs.weight_ih_l0.grad)


@pytest.mark.parametrize("name", CELLS)
def test_an_unroll_equals_single_steps_with_and_without_gradients(name):
    cell, x, restart, fresh = cell_and_inputs(name)
    unrolled = cell.unroll(x, restart, fresh)
    with torch.no_grad():
        torch.testing.assert_close(cell.unroll(x, restart, fresh), unrolled, rtol=0, atol=0)
    for lane in range(LANES):
        for step in range(STEPS):
            if step == 0 or restart[lane, step]:
                state = tuple(part[lane, step] for part in fresh)
            state = cell(x[lane, step], state)
            torch.testing.assert_close(tuple(part[lane, step] for part in unrolled), state)


@pytest.mark.parametrize("name", CELLS)
def test_first_and_second_derivatives_are_right_across_restarts(name):
    cell, x, restart, fresh = cell_and_inputs(name)

    def unroll(x, _):  # the check shifts the weight in place
        return cell.unroll(x, restart, fresh)

    inputs = x.requires_grad_(True), cell.weight
    assert torch.autograd.gradcheck(unroll, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(unroll, inputs, fast_mode=True)


@pytest.mark.parametrize("name", CELLS)
def test_a_step_depends_on_its_own_lane_since_the_last_restart(name):
    cell, x, restart, fresh = cell_and_inputs(name)
    restart[1] = torch.tensor([False, False, True, False, False])
    cell.unroll(x.requires_grad_(True), restart, fresh)[0][1, 3].sum().backward()
    assert x.grad.any(-1).nonzero().tolist() == [[1, 2], [1, 3]]
