"""Runs and a dataset as format version 1 wrote them. Never write them again: migrate instead.

Each is a run that Ctrl-C stopped. expected.json has what its agent did then, and what the run
came to when it was resumed. Their configs name no path outside this folder.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import curve, resume

import runner

STORED = Path(__file__).with_name("stored") / "v1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.fixture(autouse=True)
def _copy():
    shutil.copytree(STORED, ".", dirs_exist_ok=True)


@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_a_stored_run_loads_and_resumes(name):
    expected = EXPECTED["runs"][name]
    for which in ("best", "last"):
        action = runner.load(name, which).act(np.float32(EXPECTED["observation"]))
        assert action == pytest.approx(expected[which], abs=1e-5)
    logged = curve(name, "test/return")
    result = resume(name)
    assert [result.env_steps, result.gradient_steps, result.episodes] == expected["counts"]
    assert curve(name, "test/return")[: len(logged)] == logged
    # Another processor rounds otherwise, but a lost moment or row would change much more.
    action = runner.load(name, "last").act(np.float32(EXPECTED["observation"]))
    assert action == pytest.approx(expected["resumed"], abs=1e-3)


def test_the_stored_dataset_loads_whole():
    data = runner.data.load("pendulum.hdf5").transitions()
    sums = {name: float(column.sum(dtype=np.float64)) for name, column in data.items()}
    assert sums == pytest.approx(EXPECTED["dataset"])
