"""Schedules, against values worked out apart from them."""

import math

import pytest

from runner.core.schedules import Schedule


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (0.5, [0.5, 0.5, 0.5]),
        ("lin_7.3e-4", [7.3e-4, 7.3e-4 * 0.75, 0]),
        ("lin_1_to_0.1_over_500", [1, 0.55, 0.1]),
        ("lin_0.4_to_1_over_50%", [0.4, 0.7, 1]),
        ("lin_1_over_1_000", [1, 0.75, 0]),
        ("exp_1_to_1e-4", [1, 0.1, 1e-4]),
        ("cos_2", [2, 1 + math.sqrt(0.5), 0]),
    ],
)
def test_schedules(text, values):
    assert [Schedule.parse(text)(step, 1000) for step in (0, 250, 1000)] == pytest.approx(values)


@pytest.mark.parametrize(
    "text", ["lin_", "lin_1_0.1", "lin_nan", "exp_1", "lin_1_over_0", "lin_1_to_0_over_x", None]
)
def test_text_that_is_no_schedule(text):
    with pytest.raises(ValueError, match="schedule"):
        Schedule.parse(text)
