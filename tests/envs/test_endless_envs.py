"""Tests on envs that have no time limit."""

import pytest
import toys
from helpers import SMALL, SPY, assert_same_run, curve, interrupted, resume, train

from runner.training import tester

RUN = f"policy=ppo {SMALL} engine.threads=1 trainer.total_steps=4 trainer.step_per_collect=2"


@pytest.fixture
def _small_limits(monkeypatch):
    monkeypatch.setattr(tester, "_FIRST_PATIENCE", 20)
    monkeypatch.setattr(tester, "_ENDLESS", 200)


@pytest.mark.slow
def test_cliff_walking_cuts_a_test_episode_soon_and_names_the_limit(caplog):
    result = train("env=CliffWalking-v1", RUN, "trainer.episode_per_test=1")
    assert curve(result.path, "test/length") == [(0, 1000), (4, 1000)]
    assert "cut at 1,000 steps. trainer.test_max_steps sets that limit" in caplog.text


@pytest.mark.usefixtures("_small_limits")
@pytest.mark.parametrize(("length", "played"), [(150, 150), (-1, 200)])
def test_training_does_not_wait_for_a_long_episode_and_no_score_is_cut_short(
    length, played, caplog
):
    run = (f"env=toys:Counter +env.kwargs.length={length}", RUN, "trainer.episode_per_test=2")
    result = train(*run, SPY)
    assert toys.made[1].steps == 20 + 2 * played
    assert curve(result.path, "test/return") == [(4, played)]
    assert (result.best_step, result.best_return) == (4, played)
    assert "The test at step 0 is left out" in caplog.text
    assert "cut an episode at 200 steps. trainer.test_max_steps" in caplog.text
    toys.made.clear()
    folder = interrupted(2, *run)
    toys.made.clear()
    resumed = resume(folder)
    assert resumed.resume_exact
    assert_same_run(resumed.path, result.path)


@pytest.mark.usefixtures("_small_limits")
@pytest.mark.parametrize(
    ("settings", "played"),
    [
        ("+env.kwargs.length=19", 19),
        ("+env.kwargs.length=-1 trainer.test_max_steps=50", 50),
        ("+env.kwargs.length=-1 env.max_episode_steps=300", 300),
    ],
)
def test_short_episodes_and_those_with_a_limit_are_tested_at_step_0(settings, played):
    result = train("env=toys:Counter", RUN, "trainer.episode_per_test=3", settings)
    assert curve(result.path, "test/length") == [(0, played), (4, played)]
