"""Test envs that differ from the training envs."""

import numpy as np
import pytest
from helpers import SMALL, assert_same_run, curve, interrupted, resume, train
from studies import LEVER

import runner
from runner import UsageError
from runner.config.tested_env import as_tested
from runner.deploy.recording import record
from runner.launch.saved import SavedRun

COUNTER = "env=toys:Counter policy=random trainer.total_steps=20 trainer.episode_per_test=2"
SCALE = "+wrapper.scale={_target_:runner.envs.ScaleReward,scale:3}"


def returns(result, kind):
    return {value for _, value in curve(result.path, f"{kind}/return")}


def test_the_best_checkpoint_and_the_stop_follow_the_test_env():
    same, opposed = train(LEVER), train(LEVER, "+test_env.kwargs.pays=0")
    assert curve(same.path, "train/return") == curve(opposed.path, "train/return")
    assert (same.best_step > 0, same.best_return) == (True, 1)
    assert (opposed.best_step, opposed.test_returns) == (0, [0] * 10)
    inputs = np.linspace(-1, 1, 9, dtype="f")[:, None]
    best, last = (runner.load(opposed.path, which) for which in ("best", "last"))
    assert {last.act(each) for each in inputs} == {1}
    assert 0 in {best.act(each) for each in inputs}

    assert train(LEVER, "trainer.stop_return=1").env_steps == same.best_step < 192
    assert train(LEVER, "trainer.stop_return=1 +test_env.kwargs.pays=0").env_steps == 192


@pytest.mark.parametrize(
    ("words", "trained", "tested"),
    [
        ("+env.kwargs.reward=2 +test_env.kwargs.length=4", 20, 8),
        ("+test_env.max_episode_steps=3", 10, 3),
        ("env.max_episode_steps=5 +test_env.max_episode_steps=null", 5, 10),
        ("+env.kwargs.reward=2 env.max_episode_steps=5 +test_env.id=toys:Constant", 10, 10),
        ("+env.kwargs.length=4 +test_env.id=toys:Constant +test_env.kwargs.length=null", 4, 10),
        ("+env.kwargs.reward=2 +test_env.id=toys:Counter", 20, 20),
        (f"{SCALE} +wrapper.scale.test_only=true", 10, 30),
        pytest.param(
            f"+test_env.kwargs.length=4 {SCALE} +wrapper.scale.test_only=true collector=subprocess",
            *(10, 12),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_each_setting_reaches_the_test_envs_alone(words, trained, tested):
    result = train(COUNTER, words)
    assert (returns(result, "train"), returns(result, "test")) == ({trained}, {tested})


def test_a_vector_env_takes_them_too():
    words = "env=CartPole-v1 policy=random collector=native trainer.total_steps=100"
    result = train(words, "+test_env.max_episode_steps=4", SCALE, "+wrapper.scale.test_only=true")
    assert returns(result, "test") == {12}
    assert curve(result.path, "train/return") == curve(result.path, "train/length") != []


def test_nested_arguments_are_laid_over_each_other():
    env = {"id": "A", "kwargs": {"a": {"b": 1, "c": 2}, "d": [1, 2]}, "curriculum": {"x": 1}}
    config = {"env": env, "test_env": {"kwargs": {"a": {"c": 3}, "d": [4]}}}
    assert as_tested(config) == {"env": {"id": "A", "kwargs": {"a": {"b": 1, "c": 3}, "d": [4]}}}


def test_only_the_bounds_of_observations_may_differ():
    tiny = f"{LEVER} trainer.total_steps=32 +test_env.kwargs.bound=2"
    assert train(tiny, "wrapper=[reward_clip]").status == "finished"
    normalised = "+wrapper.n={_target_:gymnasium.wrappers.NormalizeObservation,train_only:true}"
    for words in ("+test_env.kwargs.size=2", normalised):
        with pytest.raises(UsageError, match="The training envs have the spaces"):
            train(tiny, words)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("test_env.kwargs.length=3", r"write \+test_env.kwargs.length=VALUE"),
        ("test_env=CartPole-v1", r"\+test_env.id=ID"),
        ("+test_env.kwarg.length=3", "Did you mean test_env.kwargs"),
        ("+test_env.kwargs.span=3", "With test_env's settings.*span"),
        (
            "+env.kwargs.length=4 +test_env.id=toys:Bandit",
            r"length.*\n.*\+test_env.kwargs.NAME=null",
        ),
        ("+test_env.id=Nope-v0", "With test_env's settings.*Nope"),
        ("+test_env.max_episode_steps=0", "test_env.max_episode_steps=0"),
        ("wrapper=[reward_clip] +wrapper.reward_clip.test_only=true", "both train_only and test"),
        ("wrapper=[flatten] wrapper.flatten.test_only=true", r"write \+wrapper.flatten.test_only"),
    ],
)
def test_a_mistake_is_named(words, message):
    with pytest.raises(UsageError, match=message):
        train(COUNTER, words)


def test_a_resume_keeps_the_test_env_and_refuses_another():
    words = f"{LEVER} +test_env.kwargs.pays=0"
    folder = interrupted(96, words)
    with pytest.raises(UsageError, match="cannot change in a resume"):
        resume(folder, "test_env.kwargs.pays=1")
    assert resume(folder).resume_exact
    assert_same_run(folder, train(words).path)


def test_a_recording_comes_from_the_training_env_and_its_learner_is_tested_apart():
    run = train(COUNTER, "+test_env.kwargs.reward=5", SCALE, "+wrapper.scale.test_only=true")
    data, _ = record(SavedRun.find(run.path), 30, 0)
    assert set(data.rows["reward"]) == {1}
    data.save(run.path / "data.hdf5")
    words = f"policy=bc dataset={run.path}/data.hdf5 trainer.total_steps=2 engine.mode=eager"
    assert returns(train(words, SMALL, "+test_env.kwargs.reward=2"), "test") == {20}
