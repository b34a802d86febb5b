"""Choosing the best checkpoint by any metric."""

import math

import gymnasium as gym
import pytest
import torch
from helpers import assert_same_run, curve, interrupted, resume, train
from studies import LEVER

import runner
from runner import TrainingError, UsageError
from runner.deploy.recording import record
from runner.launch.saved import SavedRun

OWN = "+callbacks.own._target_=test_best.Scores trainer.best_metric=own trainer.best_mode=min"


class Scores:
    """Logs a score at each test, and each test return that `on_best` gets."""

    def __init__(self, scores=(5, 2, "nan", 3)):
        self.scores = scores

    def after_test(self, run, summary):
        run.log("own", float(self.scores[run.epoch]))

    def on_best(self, run, test_return):
        run.log("announced", test_return)

    def on_checkpoint(self, run, path):
        run.log("late", run.epoch)


@pytest.mark.parametrize(
    ("metric", "mode"),
    [
        ("test/info/cost", "min"),
        ("test/success_rate", "max"),
        ("test/return", "min"),
        ("loss/value", "min"),
    ],
)
def test_the_best_is_where_the_metric_is_best(metric, mode):
    result = train(LEVER, f"trainer.best_metric={metric} trainer.best_mode={mode}")
    returns = dict(curve(result.path, "test/return"))
    scores = {step: value for step, value in curve(result.path, metric) if step in returns}
    step = {"min": min, "max": max}[mode](scores, key=scores.get)
    assert len(set(scores.values())) > 1
    assert (result.best_metric, result.best_step, result.best_score) == (metric, step, scores[step])
    assert result.best_return == returns[step]
    if step:
        short = train(LEVER, f"trainer.total_steps={step}").path
        saved, wanted = runner.load(result.path), runner.load(short, "last")
        torch.testing.assert_close(saved.state_dict(), wanted.state_dict(), rtol=0, atol=0)


def test_a_callback_s_metric_chooses_across_a_resume_and_a_lost_file(caplog):
    straight = train(LEVER, OWN)
    assert (straight.best_step, straight.best_score) == (64, 2)
    assert "own has no value at step 128" in caplog.text
    returns = curve(straight.path, "test/return")
    assert curve(straight.path, "announced") == returns[:2]

    words = f"{LEVER} {OWN} +callbacks.own.scores=[5,2,4,3]"
    folder = interrupted(96, words)
    (folder / "checkpoints/best.npz").unlink()
    with pytest.raises(UsageError, match="best_mode cannot change"):
        resume(folder, "trainer.best_mode=max")
    result = resume(folder)
    assert (result.best_step, result.best_score, result.resume_exact) == (64, 2, True)
    assert_same_run(folder, train(words).path)


class Ruinous(gym.Wrapper):
    """Action 0 is free, but half the time ruins."""

    def step(self, action):
        *outcome, info = self.env.step(action)
        return *outcome, {
            "cost": math.inf
        } if not action and self.np_random.random() < 0.5 else info


def test_a_mean_over_some_of_the_episodes_does_not_choose(caplog):
    goal = "trainer.best_metric=test/info/cost trainer.best_mode=min"
    result = train(LEVER, goal, "+wrapper.r._target_=test_best.Ruinous")
    assert "of 10 test episodes end with no finite cost" in caplog.text
    assert (result.best_step > 0, result.best_score) == (True, 1)
    assert {value for _, value in curve(result.path, "test/info/cost")} == {1}


def test_stop_return_goes_by_the_return_whatever_chooses_the_best(caplog):
    result = train(LEVER, "trainer.stop_return=1 trainer.best_mode=min")
    assert result.best_step == 0 < result.env_steps < 192
    assert "has the lowest test/return" in caplog.text


def test_a_held_out_loss_chooses_without_tests():
    teacher = train("env=CartPole-v1 policy=random trainer.total_steps=1").path
    record(SavedRun.find(teacher), 400, 0)[0].save(teacher / "data.hdf5")
    words = (
        f"policy=bc dataset={teacher}/data.hdf5 trainer.episode_per_test=0 trainer.total_steps=100 "
        "trainer.step_per_epoch=10 trainer.held_out=0.2 policy.lr=0.02 engine.mode=eager"
    )
    result = train(words, "trainer.best_metric=held_out/actor trainer.best_mode=min")
    score, step = min((value, step) for step, value in curve(result.path, "held_out/actor"))
    assert (result.best_step, result.best_score, result.best_return) == (step, score, None)
    assert step < 100  # random actions can only be learned by heart


@pytest.mark.parametrize(
    ("words", "error", "message"),
    [
        ("trainer.best_metric=test/info/cots", TrainingError, "Did you mean test/info/cost"),
        ("trainer.best_metric=train/returrn", TrainingError, "Did you mean train/return"),
        (f"{OWN} trainer.best_metric=late", TrainingError, "Log it in after_test"),
        ("trainer.best_metric=cost", TrainingError, "Did you mean test/info/cost"),
        ("trainer.best_mode=lower", UsageError, "'max' or 'min'"),
        ("trainer.best_metric=test/length trainer.episode_per_test=0", UsageError, "needs tests"),
    ],
)
def test_a_goal_that_cannot_be_followed_is_named(words, error, message):
    with pytest.raises(error, match=message):
        train(LEVER, words)
