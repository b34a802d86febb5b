"""Checkpoints by the clock. Time is a counter here, which each env step moves."""

import json
from pathlib import Path

import pytest
import studies
import toys
from helpers import SMALL, SPY, assert_same_run, curve, mlflow_client, report, resume, train
from sweeping import started, wait_for

from runner.runs.checkpoints import Checkpoints
from runner.training import clock, loop

DQN = (
    f"env=studies:Hill policy=dqn {SMALL} engine.mode=eager trainer.warmup_steps=20 "
    "trainer.batch_size=8 trainer.episode_per_test=1 +env.curriculum.level=lin_0_to_1"
)


def waits(seconds_a_step, *, is_tracked, test_seconds=0, save_seconds=0.01):
    """Follow the loop's use of the clock. Returns the longest waits, and the share of saving."""
    time, saver = studies.Clock, clock.SaveClock(0, is_tracked=is_tracked)
    began = saved_at = time.now
    point_at, points, steps, saving = None, [0], [0], 0
    for step in range(1, 2001):
        time.now += seconds_a_step
        saver.advance_seconds, tests = seconds_a_step, step % 100 == 0
        if step % 10 == 0:
            saver.note_point()
            point_at = point_at or time.now
        for lasting in (False, True)[: 1 + tests]:
            if lasting:
                with saver.testing():
                    time.now += test_seconds
            if lasting or saver.is_due(step, before_test=tests):
                if step > 100:  # the first test shows how long one takes
                    points.append(time.now - (point_at or time.now))
                    steps.append(time.now - saved_at - test_seconds * lasting)
                with saver.saving(step):
                    time.now += save_seconds
                point_at, saved_at, saving = None, time.now, saving + save_seconds * (not lasting)
    return max(points), max(steps), saving / (time.now - began)


@pytest.mark.parametrize("seconds_a_step", [0.01, 0.3, 5, 40])
@pytest.mark.parametrize("test_seconds", [0, 100])
def test_points_and_steps_wait_no_longer_than_promised(seconds_a_step, test_seconds, monkeypatch):
    monkeypatch.setattr(clock, "time", studies.Clock)
    point, _, _ = waits(seconds_a_step, is_tracked=True, test_seconds=test_seconds)
    _, steps, _ = waits(seconds_a_step, is_tracked=False, test_seconds=test_seconds)
    assert point <= 7.001
    assert steps <= 60.001


def test_large_checkpoints_come_seldom(monkeypatch):
    monkeypatch.setattr(clock, "time", studies.Clock)
    assert 0.03 < waits(5, is_tracked=True, save_seconds=4)[2] <= 0.05


def test_the_loop_saves_each_minute_and_keeps_one_such_checkpoint(monkeypatch):
    for module in (clock, loop):
        monkeypatch.setattr(module, "time", studies.Clock)
    saved, save = [], Checkpoints.save

    def noted(self, *arguments, **options):
        save_as = save(self, *arguments, **options)
        saved.append([int(file.name[5:17]) for file in self.files()])
        return save_as

    monkeypatch.setattr(Checkpoints, "save", noted)
    slow = "+callbacks.takes={_target_:studies.Takes,seconds:7}"
    result = train(DQN, slow, "trainer.total_steps=30 trainer.step_per_epoch=20")
    assert saved == [[0], [0, 8], [0, 16], [0, 20], [0, 20, 28], [20, 30]]
    assert {value for _, value in curve(result.path, "train/steps_per_second")} == {1 / 7}


@pytest.mark.parametrize(
    "words",
    [
        "+callbacks.pays._target_=user_state.PaysPerCheckpoint +callbacks.g._target_=studies.Gusts",
        pytest.param("engine.mode=compiled policy.normalize_obs=true", marks=pytest.mark.slow),
    ],
)
def test_no_result_and_no_hook_depends_on_the_clock(words, monkeypatch):
    settings = DQN, "trainer.total_steps=40 trainer.step_per_epoch=25", SPY, words
    calm = train(*settings).path
    monkeypatch.setattr(clock, "TRAINING_WAITS", 0)  # a checkpoint after every collect
    monkeypatch.setattr(clock, "MOST_SHARE", float("inf"))
    assert_same_run(train(*settings).path, calm)
    assert toys.Spy.instances[0].calls == toys.Spy.instances[1].calls


@pytest.mark.slow
def test_mlflow_follows_a_first_epoch_and_has_each_point_once_after_a_kill():
    settings = f"{DQN} ~preset device=cpu trainer.total_steps=3000 trainer.step_per_log=10"
    settings += " trainer.update_per_step=0.02 +callbacks.slow._target_=studies.Dawdles"

    def history():
        notes = Path("run/tracking.json")
        run_id = notes.exists() and json.loads(notes.read_text()).get("mlflow", {}).get("run_id")
        points = mlflow_client().get_metric_history(run_id, "train/return") if run_id else []
        return sorted((point.step, point.value) for point in points)

    with started(settings, "hydra.run.dir=run") as process:
        wait_for(history, process)
    assert history()[-1][0] <= report("run")["env_steps"] < 3000
    Path("run/hurry").touch()
    assert resume("run").resume_exact
    assert history() == curve("run", "train/return")
    assert_same_run("run", train(settings.rpartition(" ")[0]).path)
