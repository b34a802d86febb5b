"""`runner.sweep`."""

import logging
import os
import signal
import sys
from pathlib import Path

import hydra
import numpy as np
import pandas as pd
import pytest
import toys
from cells import ENV, QUICK, run_cells
from hydra.core.global_hydra import GlobalHydra
from hydra.core.utils import JobRuntime

import runner


def state_of_process():
    loggers = map(logging.getLogger, ("", "runner", "hydra.utils"))
    return {
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "blocked": signal.pthread_sigmask(signal.SIG_BLOCK, []),
        "logs": [(list(e.handlers), e.level, e.propagate, e.disabled) for e in loggers],
        "hydra": (GlobalHydra.instance().hydra, hydra.version.getbase(), JobRuntime().get("name")),
        "process": (Path.cwd(), list(sys.argv), dict(os.environ)),
    }


@pytest.mark.parametrize(
    ("settings", "over", "message"),
    [
        ({}, {"seed": []}, "has no values"),
        ({}, {"seed": 3}, "must be a list of values"),
        ({}, ["seed=0,1"], "over= is a dict"),
        ({}, {"policy.lrr": [1, 2]}, "Did you mean policy.lr"),
        ({"callbacks.it._target_": "__main__.Mine"}, {"seed": [0]}, "Move it into a module"),
    ],
)
def test_a_mistake_is_raised_and_leaves_nothing(settings, over, message):
    before = state_of_process()
    with pytest.raises(runner.UsageError, match=message):
        runner.sweep(QUICK | {"env": "toys:Counter"} | settings, over)
    assert state_of_process() == before
    assert list(Path().iterdir()) == []


def test_a_flag_does_not_end_the_program():
    with pytest.raises(runner.UsageError, match="--help is not an override"):
        runner.sweep(["env=toys:Counter", "--help"])


@pytest.mark.slow
def test_a_grid_over_classes_inside_a_hydra_program():
    old, new = run_cells(ENV)["Shop"], run_cells(ENV, "PAY = 2.0")["Shop"]
    over = {"env": [old, new], "env.kwargs.scale": [np.float32(0.5), "a, ${b}"]}
    with hydra.initialize(None, "theirs", version_base="1.2"):
        before = state_of_process()
        results = runner.sweep(QUICK | {"hydra.sweep.dir": Path("a sweep")}, over)
        assert state_of_process() == before
    table = pd.DataFrame(results.rows())
    assert list(table["env.kwargs.scale"]) == [0.5, "a, ${b}"] * 2
    assert list(table["status"]) == ["finished", "failed"] * 2
    assert [result.best_return for result in results] == [2, None, 4, None]
    assert "TypeError" in results[1].error
    assert (results.path, results.best) == (Path("a sweep").absolute(), None)
    curves = pd.DataFrame(results.curves()).groupby("env")["test/return"].mean()
    assert dict(curves) == {table["env"][0]: 2, table["env"][2]: 4}

    assert runner.run({"resume": results[2].path, "trainer.total_steps": 60}).best_return == 4
    with pytest.raises(runner.UsageError, match="has other code or data"):
        runner.sweep({"resume": results.path, "env": toys.Counter})
    with pytest.raises(runner.UsageError, match=r"use runner\.sweep"):
        runner.run({"resume": results.path})
    with pytest.raises(runner.UsageError, match="is one run"):
        runner.sweep({"resume": results[0].path})


@pytest.mark.slow
def test_a_study_gives_its_best_values_and_resumes_from_elsewhere(monkeypatch):
    settings = QUICK | {"env": run_cells(ENV)["Shop"]}
    tuning = {"hydra/sweeper": "optuna", "hydra.sweeper.n_trials": 2}
    over = {"env.kwargs.scale": "interval(1,2)", "seed": range(2)}
    study = runner.sweep(settings | tuning, over)
    rows = study.rows()
    assert [(row["trial"], row["seed"]) for row in rows] == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert study.best == {"env.kwargs.scale": max(row["env.kwargs.scale"] for row in rows)}
    assert runner.run(settings | study.best).best_return == max(each.best_return for each in study)
    monkeypatch.chdir(study.path)
    before = state_of_process()
    again = runner.sweep(settings | tuning | {"resume": study.path}, over)
    assert state_of_process() == before
    assert (again, again.best) == (study, study.best)
