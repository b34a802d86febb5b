"""Which differences between a compiled step and an eager one count as faults."""

import itertools

import pytest
import torch

from runner.engine.comparison import StepComparison
from runner.engine.trace import trace

GIVEN = torch.tensor([0.3, 0.7, 1.1])


@pytest.mark.parametrize(
    ("is_off", "is_fault"),
    [
        pytest.param(lambda x, call: x.equal(GIVEN), False, id="a fluke of one input"),
        pytest.param(lambda x, call: True, True, id="nearby too"),
        pytest.param(lambda x, call: call == 0, True, id="now and then, as in a race"),
    ],
)
def test_only_a_repeatable_difference_that_a_shake_removes_is_rounding(is_off, is_fault):
    x, out, calls = GIVEN.clone(), torch.zeros(3), itertools.count()

    def eager():
        out.copy_(2 * x)

    def compiled():
        out.copy_((2.1 if is_off(x, next(calls)) else 2) * x)

    comparison = StepComparison(trace(eager), {"out": out})
    reason = comparison.difference(eager, compiled)
    assert reason == ("its compiled form and an eager step disagree on out" if is_fault else None)
