import json
import signal
import time
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
from contract import small, write_random_dataset
from helpers import (
    SMALL,
    SPY,
    assert_same_run,
    cli,
    curve,
    interrupted,
    mlflow_client,
    mlflow_runs,
    report,
    resume,
    signal_at,
    train,
    weights,
)
from toys import Counter, Spy, made

import runner
from runner.runs.folder import RunFolder

DQN = f"policy=dqn {SMALL} trainer.warmup_steps=100 trainer.episode_per_test=1"


def stored_episodes():
    """The length of each finished episode in the newest run's buffer, and whether it was cut."""
    stored = Spy.instances[-1].run.buffer.transitions()
    ends = np.flatnonzero(stored["terminated"] | stored["truncated"])
    return list(zip(np.diff(ends, prepend=-1), stored["truncated"][ends], strict=True))


def wait_for_status(status):
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        if RunFolder(Path("run")).tracking() and mlflow_runs()[0].info.status == status:
            return
        time.sleep(0.2)
    pytest.fail(f"MLflow never said {status}")


@pytest.mark.parametrize("policy", ["sac", "ppo", "bc"])
@pytest.mark.slow
def test_a_killed_process_resumes_to_the_same_weights(policy):
    write_random_dataset(lambda: gym.make("Pendulum-v1"))
    run = (
        f"env=Pendulum-v1 {small(policy)} engine.mode=compiled trainer.total_steps=2000",
        "trainer.step_per_epoch=450 trainer.episode_per_test=1",
    )
    kill = signal_at(1130, "SIGKILL")
    cli(*run, kill, "~preset tracker=[] device=cpu hydra.run.dir=run", status=-signal.SIGKILL)
    assert report("run")["status"] == "running"
    assert "Continuing from step 900" in cli("resume=run").stdout
    assert_same_run("run", train(*run).path)


@pytest.mark.slow
def test_a_killed_run_stays_one_mlflow_run_with_one_point_per_step():
    cli(
        "env=toys:Counter",
        DQN,
        signal_at(320, "SIGKILL"),
        "hydra.run.dir=run",
        "trainer.step_per_log=50 trainer.step_per_epoch=200 trainer.total_steps=500",
        status=-signal.SIGKILL,
    )
    assert curve("run", "train/return")[-1][0] == 300
    wait_for_status("KILLED")
    (killed,) = mlflow_runs()
    result = resume(killed.info.run_id, "policy.lr=1e-4")
    (run,) = mlflow_runs()
    assert (run.info.run_id, run.info.status) == (result.mlflow_run_id, "FINISHED")
    assert run.data.tags["resumed.policy.lr"] == "0.0001"
    assert [step for step, _ in curve("run", "train/return")] == list(range(50, 501, 50))
    for name in ("train/return", "loss/q", "test/return"):
        history = mlflow_client().get_metric_history(run.info.run_id, name)
        assert sorted((point.step, point.value) for point in history) == curve("run", name)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
@pytest.mark.slow
def test_a_signal_saves_first_and_says_how_to_continue(name):
    status = 128 + signal.Signals[name]
    done = cli("env=toys:Counter", DQN, signal_at(123, name), "hydra.run.dir=run", status=status)
    assert "python -m runner resume=run" in done.stdout
    assert "Traceback" not in done.stderr
    assert (report("run")["status"], report("run")["env_steps"]) == ("interrupted", 123)
    assert weights("run")["optimizer.rule.steps"] == 23
    assert mlflow_runs()[0].info.status == "KILLED"


def test_a_repeated_sigterm_waits_until_the_result_is_written(monkeypatch):
    write = RunFolder.write_result

    def signalled_write(folder, result, *rest):
        if result.status == "interrupted":
            signal.raise_signal(signal.SIGTERM)
        write(folder, result, *rest)

    monkeypatch.setattr(RunFolder, "write_result", signalled_write)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        assert report(interrupted(123, "env=toys:Counter", DQN))["status"] == "interrupted"
    finally:
        signal.signal(signal.SIGTERM, before)


class InterruptsTest(gym.Wrapper):
    """Ctrl-C in the second test, if the flag file is there."""

    def reset(self, *, seed=None, options=None):
        if (
            made[1:2] == [self.unwrapped]
            and len(self.unwrapped.seeds) == 1
            and Path("flag").exists()
        ):
            Path("flag").unlink()
            signal.raise_signal(signal.SIGINT)
        return super().reset(seed=seed)


@pytest.mark.slow
def test_a_test_that_was_interrupted_is_run_again():
    run = (
        f"env=toys:Counter {DQN} trainer.total_steps=300 trainer.step_per_epoch=150",
        "+wrapper.stop._target_=test_resume.InterruptsTest",
    )
    Path("flag").touch()
    with pytest.raises(KeyboardInterrupt):
        train(*run, "hydra.run.dir=run")
    assert (report("run")["env_steps"], curve("run", "test/return")) == (150, [(0, 10)])
    assert_same_run(resume("run").path, train(*run).path)


@pytest.mark.slow
def test_schedules_and_the_warm_up_carry_on():
    path = interrupted(
        500,
        "env=toys:Counter",
        DQN,
        "policy.epsilon=lin_1_to_0.1_over_1000 trainer.total_steps=900",
        SPY,
    )
    result = resume(path, "trainer.total_steps=501")
    assert Spy.instances[-1].run.policy.epsilon.value.item() == pytest.approx(0.55)
    assert resume(result.path, "trainer.total_steps=600").gradient_steps == 500


@pytest.mark.parametrize(
    ("env", "exact", "replayed"),
    [
        ("Counter", True, 3),
        ("Saving", True, 0),
        ("Unrepeatable", False, 3),
        ("Counter env.restore=false", False, 0),
    ],
)
def test_an_open_episode_is_restored_or_else_truncated(env, exact, replayed, caplog):
    path = interrupted(10, f"env=toys:{env} +env.kwargs.length=7 trainer.total_steps=21", DQN, SPY)
    with mock.patch.object(Counter, "step", autospec=True, side_effect=Counter.step) as step:
        made.clear()
        result = resume(path)
    assert result.resume_exact is exact
    assert ("not exact" in caplog.text) is not exact
    assert sum(call.args[0] is made[0] for call in step.mock_calls) == replayed + 11
    assert stored_episodes() == [(7, False), (7, False) if exact else (3, True), (7, False)]


@pytest.mark.parametrize(
    "wrapper",
    [
        "{_target_:gymnasium.wrappers.NormalizeReward,train_only:true}",
        "{_target_:gymnasium.wrappers.NormalizeObservation}",
        "{_target_:gymnasium.wrappers.FrameStackObservation,stack_size:3}",
        "{_target_:gymnasium.wrappers.StickyAction,repeat_action_probability:0.5}",
        "{_target_:gymnasium.wrappers.TimeLimit,max_episode_steps:5,train_only:true}",
        "{_target_:toys.Lives,life:5,train_only:true}",
    ],
)
@pytest.mark.parametrize("step", [120, 123])
@pytest.mark.slow
def test_wrappers_with_state_resume_exactly(wrapper, step):
    run = (
        f"env=CartPole-v1 env.max_episode_steps=8 {DQN} "
        f"trainer.total_steps=150 +wrapper.it={wrapper}"
    )
    result = resume(interrupted(step, run))
    assert result.resume_exact
    assert_same_run(result.path, train(run).path)


@pytest.mark.slow
def test_a_finished_run_goes_on_with_a_larger_budget_and_a_new_rate():
    first = train("env=toys:Counter", DQN, "trainer.total_steps=1000 trainer.update_per_step=0.1")
    before = weights(first.path)
    made.clear()
    assert resume(first.path).env_steps == 1000
    assert made[0].steps == 1000  # its own count is restored too
    made.clear()
    result = resume(first.path, "trainer.total_steps=1500 policy.lr=0")
    assert (result.env_steps, made[0].steps, result.path) == (1500, 1500, first.path)
    after = weights(first.path)
    assert after["q.layers.0.weight"].equal(before["q.layers.0.weight"])
    assert after["optimizer.rule.steps"] == 140


@pytest.mark.parametrize(
    "override",
    [
        "policy.hidden_sizes=[8]",
        "seed=1",
        "env=Acrobot-v1",
        "collector.num_envs=2",
        "trainer.warmup_steps=1",
        "policy.lrr=1",
        "policy.gamma=2",
    ],
)
def test_a_change_that_does_not_fit_is_refused_by_name(override):
    path = train("env=toys:Counter", DQN, "trainer.total_steps=10").path
    files = {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}
    with pytest.raises(runner.UsageError, match=override.partition("=")[0]):
        resume(path, override)
    assert files == {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


class PaysByFile(gym.RewardWrapper):
    def reward(self, reward):
        return float(Path("pay").read_text()) if self.unwrapped is made[1] else reward


def test_the_best_stays_the_best():
    Path("pay").write_text("1")
    path = train(
        "env=toys:Counter +wrapper.pay._target_=test_resume.PaysByFile trainer.total_steps=10", DQN
    ).path
    best = path / "checkpoints/best.npz"
    before = best.read_bytes(), best.stat().st_mtime_ns
    Path("pay").write_text("0.3")
    made.clear()
    result = resume(path, "trainer.total_steps=20")
    assert (result.best_return, result.test_returns) == (10, [pytest.approx(3)])
    assert (best.read_bytes(), best.stat().st_mtime_ns) == before


@pytest.mark.slow
def test_a_damaged_newest_checkpoint_falls_back_to_the_one_before(caplog):
    run = f"env=CartPole-v1 {DQN} trainer.total_steps=200 trainer.step_per_epoch=60"
    path = interrupted(150, run)
    newest = max(path.glob("checkpoints/step-*"))
    newest.write_bytes(newest.read_bytes()[:-500])
    assert_same_run(resume(path).path, train(run).path)
    assert f"{newest.name} is damaged" in caplog.text


@pytest.mark.slow
def test_another_engine_is_reported_as_inexact(caplog):
    path = interrupted(
        5, "env=toys:Counter policy=random trainer.step_per_collect=5 trainer.total_steps=10"
    )
    result = resume(path, "engine.mode=compiled")
    assert (result.engine, result.resume_exact) == ("compiled", False)
    assert "the engine was eager, and is now compiled" in caplog.text


def test_a_folder_is_continued_by_its_own_command_and_by_no_other():
    run = f"env=toys:Counter {DQN} trainer.total_steps=20"
    interrupted(10, run, folder="run")
    with pytest.raises(runner.UsageError, match="already holds another run"):
        train(run, "seed=1 hydra.run.dir=run")
    identity = json.loads(Path("run/run.json").read_text())["id"]
    assert train(run, signal_at(10), "hydra.run.dir=run").env_steps == 20
    assert json.loads(Path("run/run.json").read_text())["id"] == identity
