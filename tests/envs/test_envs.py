"""Wrappers, finite envs, vector rewards and infos."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import SMALL, SPY, assert_same_run, curve, interrupted, resume, train
from toys import Spy, made

import runner

RANDOM = f"policy=random trainer.episode_per_test=1 trainer.step_per_collect=1 {SPY}"
EXAMPLE = Path(__file__).parents[2] / "examples/maze"


def seen(field):
    return np.array([row[field] for _, row in Spy.instances[-1].rows])


def test_the_remaining_time_can_be_shown_and_then_ends_the_task():
    train(
        f"env=toys:Counter {RANDOM} trainer.total_steps=5 wrapper=[time_limit]",
        "wrapper.time_limit.max_episode_steps=4 wrapper.time_limit.observe_remaining=true",
    )
    assert seen("obs").tolist() == [[0, 1], [1, 0.75], [2, 0.5], [3, 0.25], [0, 1]]
    assert seen("terminated").tolist() == [False, False, False, True, False]


def test_the_remaining_time_is_that_of_the_shortest_limit():
    train(
        f"env=worlds:Film env.max_episode_steps=2 {RANDOM} trainer.total_steps=2",
        "wrapper=[time_limit] wrapper.time_limit.observe_remaining=true",
    )
    assert seen("next_obs")["remaining_time"].ravel().tolist() == [0.5, 0]


def test_a_repeated_action_is_one_step_and_a_scaled_reward_is_the_learner_s_alone():
    result = train(
        f"env=toys:Counter {RANDOM} trainer.total_steps=3",
        "wrapper=[action_repeat,reward_scale] wrapper.reward_scale.scale=0.5",
    )
    assert (made[0].steps, seen("reward").tolist()) == (10, [2, 2, 1])
    assert (curve(result.path, "train/return"), result.test_returns) == ([(3, 10)], [10])


def test_lives_and_clipping_are_the_learner_s_alone():
    result = train(
        f"env=worlds:Film {RANDOM} trainer.total_steps=6 wrapper=[life_loss,reward_clip]"
    )
    assert seen("terminated").tolist() == [False, True, False, True, False, False]
    assert seen("obs")[:, 0, 0, 0].tolist() == [1, 2, 3, 4, 5, 6]
    assert seen("reward").tolist() == [1] * 6
    assert (curve(result.path, "train/return"), result.test_returns) == ([(6, 60)], [60])


def test_each_stored_stack_is_the_one_that_the_policy_saw():
    train(
        f"env=worlds:Film +env.kwargs.length=3 policy=dqn {SMALL} {SPY} buffer.size=8",
        "wrapper=[grayscale,resize,frame_stack] wrapper.resize.shape=[6,8] policy.n_step=1",
        "trainer.total_steps=20 trainer.warmup_steps=18 trainer.batch_size=4",
        "trainer.episode_per_test=0 engine.threads=1",
    )
    assert (seen("obs").shape, seen("obs").dtype) == ((20, 4, 6, 8), np.uint8)
    assert len(np.unique(seen("obs")[:3, :, 0, 0], axis=0)) == 3
    stored = Spy.instances[0].run.buffer.transitions()
    assert len(stored["obs"]) >= 4
    for field in ("obs", "next_obs"):
        np.testing.assert_array_equal(stored[field], seen(field)[-len(stored[field]) :])


@pytest.mark.parametrize("wrapper", ["resize", "grayscale", "atari", "doom_screen"])
def test_a_wrapper_that_does_not_fit_is_named(wrapper):
    with pytest.raises(runner.UsageError, match=f"wrapper.{wrapper} does not fit"):
        train(f"env=CartPole-v1 policy=random wrapper=[{wrapper}]")


@pytest.mark.parametrize(
    "overrides",
    [
        "env=worlds:Items",
        "env=worlds:Items collector.num_envs=3",
        "env=worlds:SharedItems collector.num_envs=3",
        "env=worlds:SharedItems collector.num_envs=2 collector=subprocess collector.num_workers=1",
        "env=worlds:SharedItems collector.num_envs=2 collector=async",
    ],
)
@pytest.mark.slow
def test_a_finite_env_s_items_are_each_tested_once(overrides):
    result = train(overrides, "policy=random trainer.total_steps=30 trainer.episode_per_test=1e6")
    assert sorted(result.test_returns) == list(range(7))
    assert curve(result.path, "test/return") == [(0, 3), (30, 3)]
    assert result.episodes == 30  # in training it starts over


def test_a_shard_that_runs_out_leaves_its_episodes_to_the_others():
    result = train(
        "env=worlds:SharedItems collector.num_envs=3",
        "policy=random trainer.total_steps=1 trainer.episode_per_test=7",
    )
    assert sorted(result.test_returns) == list(range(7))


def test_an_env_without_any_episode_is_reported():
    with pytest.raises(runner.TrainingError, match="run out of episodes before its first"):
        train("env=worlds:Items +env.kwargs.size=0 policy=random")


VECTOR = f"env=worlds:Reporting +env.kwargs.reward=[1,5] {RANDOM} trainer.total_steps=2"


@pytest.mark.parametrize(
    ("metric", "reward"),
    [
        ("sum", 6),
        ("mean", 3),
        ("min", 1),
        ("max", 5),
        ("0", 1),
        ("[2,-1]", -3),
        ("{_target_:worlds.difference,_partial_:true}", -4),
    ],
)
@pytest.mark.slow
def test_a_vector_reward_is_reduced_and_its_parts_are_logged(metric, reward):
    result = train(VECTOR, f"trainer.reward_metric={metric}")
    assert (seen("reward").tolist(), result.test_returns) == ([reward] * 2, [2 * reward])
    assert curve(result.path, "train/info/return/1") == [(2, 10)]


@pytest.mark.parametrize(
    ("overrides", "error"),
    [
        ("", runner.TrainingError),
        ("wrapper=[action_repeat]", runner.TrainingError),
        ("trainer.reward_metric=2", runner.TrainingError),
        ("trainer.reward_metric=[1,2,3]", runner.TrainingError),
        ("trainer.reward_metric=median", runner.UsageError),
    ],
)
def test_a_vector_reward_needs_a_metric_that_fits(overrides, error):
    with pytest.raises(error, match=r"trainer\.reward_metric"):
        train(VECTOR, overrides)


def test_successes_and_numbers_are_logged_also_those_that_come_late():
    run = (
        f"env=worlds:Reporting {RANDOM} trainer.total_steps=8",
        "trainer.step_per_log=4 trainer.episode_per_test=3",
    )
    path = train(*run).path
    assert curve(path, "train/success_rate") == [(4, 0.5), (8, 0.5)]
    assert curve(path, "test/success_rate") == [(0, 1 / 3), (8, 1 / 3)]
    assert curve(path, "train/info/t") == [(4, 2), (8, 2)]
    assert curve(path, "train/info/late/count") == [(8, 3.5)]
    assert not any(curve(path, f"train/info/{key}") for key in ("text", "many", "nan"))


def test_an_env_that_says_nothing_has_no_success_rate():
    path = train(f"env=toys:Counter {RANDOM} trainer.total_steps=10").path
    assert "success" not in (path / "metrics.jsonl").read_text()


@pytest.mark.slow
def test_the_example_project_learns_in_workers_and_resumes(monkeypatch):
    monkeypatch.chdir(shutil.copytree(EXAMPLE, "maze"))
    run = "experiment=small_maze trainer.total_steps=1500 trainer.step_per_epoch=1500"
    result = resume(interrupted(700, run, "collector.num_workers=1"))
    assert result.resume_exact
    assert_same_run(result.path, train(run, "collector=sync").path)
    assert curve(result.path, "test/success_rate")[-1] == (1500, 1)
