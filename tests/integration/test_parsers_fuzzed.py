"""A short, seeded run of benchmarks/fuzz_parsers.py."""

import runpy
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "benchmarks/fuzz_parsers.py"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("parser", "inputs"),
    [("schedules", 1000), ("overrides", 40), ("files", 30), ("checkpoints", 200)],
)
def test_damaged_input_gives_a_result_or_a_short_refusal(parser, inputs):
    counts, faults = runpy.run_path(SCRIPT)["fuzz"](parser, 0, lambda done: done < inputs)
    assert faults == []
    assert set(counts) == {"read", "refused"}
