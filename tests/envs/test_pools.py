"""The collectors: counts as the envs see them, true transitions, and workers that fail."""

import functools
import itertools
import os
import signal
import subprocess
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium.vector import AutoresetMode
from helpers import SMALL, SPY, assert_same_run, interrupted, report, resume, train
from hypothesis import given
from hypothesis import strategies as st
from toys import Spy
from worlds import Walk, notes, walks

import runner
from runner.collect import Collector
from runner.data import Buffer
from runner.envs import AsyncPool, NativePool, SubprocessPool, SyncPool

POOLS = {
    "sync": SyncPool,
    "subprocess": functools.partial(SubprocessPool, num_workers=2),
    "async": functools.partial(AsyncPool, wait_num=1),
}
MODES = [mode.value for mode in AutoresetMode]
NO_TESTS = "trainer.episode_per_test=0"


def pool_of(kind, num_envs, **kwargs):
    if kind in MODES:
        return closing(NativePool(lambda n: walks(n, kind, **kwargs), num_envs=num_envs))
    return closing(POOLS[kind](functools.partial(Walk, **kwargs), num_envs=num_envs))


def collector_on(envs):
    buffer = Buffer(envs.observation_space, envs.action_space, envs.num_envs, size=4000)
    choices = np.random.default_rng(0)
    return Collector(envs, lambda obs: choices.integers(2, size=len(obs)), buffer)


def steps_seen():
    """By env, since the last call."""
    counts = Counter(notes("steps"))
    Path("steps").unlink(missing_ok=True)
    return [counts[str(env)] for env in range(4)]


def assert_true_transitions(stored, lengths):
    (t, env, _), (next_t, next_env, action) = stored["obs"].T, stored["next_obs"].T
    assert (next_t == t + 1).all()
    assert (next_env == env).all()
    assert (action == stored["action"]).all()
    assert (stored["reward"] == 1).all()
    assert (stored["terminated"] == (next_t == np.take(lengths, env.astype(int)))).all()
    goes_on = ~(stored["terminated"] | stored["truncated"])[:-1] & (env[1:] == env[:-1])
    assert (t[1:] == np.where(goes_on, next_t[:-1], 0)).all()


def workers():
    children = psutil.Process().children()
    return [c for c in children if c.status() != "zombie" and "envs.worker" in str(c.cmdline())]


@pytest.mark.parametrize("kind", POOLS)
@pytest.mark.slow
def test_the_envs_see_exactly_what_was_asked(kind):
    lengths = (1, 10, 3, 100_000)
    with pool_of(kind, 4, lengths=lengths, log="steps") as envs:
        collector = collector_on(envs)
        summary = collector.collect(episodes=3)
        assert (sorted(summary.lengths), steps_seen()) == ([1, 3, 10], [1, 10, 3, 0])
        collector.reset()
        assert collector.collect(steps=10).steps == sum(first := steps_seen()) == 10
        assert collector.collect(steps=10).steps == sum(second := steps_seen()) == 10
        if kind != "async":
            assert np.add(first, second).tolist() == [5] * 4
        collector.collect(steps=32)
        assert sum(steps_seen()) == 32
        assert len(collector.buffer) == 14 + 52
        assert_true_transitions(collector.buffer.transitions(), lengths)
        (step,) = collector.take_steps(1)
        assert step.infos[0]["t"] == step.rows["next_obs"][0, 0]
    assert not workers()


@pytest.mark.parametrize("kind", ["subprocess", "async", *MODES])
def test_short_episodes_are_not_favoured_and_final_observations_are_true(kind):
    with pool_of(kind, 2, lengths=(1, 10)) as envs:
        collector = collector_on(envs)
        summary = collector.collect(episodes=10)
        assert (summary.steps, summary.return_mean) == (55, 5.5)
        assert {episode.info["t"] for episode in summary.episodes} == {1, 10}
        assert [len(collector.collect(episodes=n).episodes) for n in (3, 7, 1)] == [3, 7, 1]
        assert_true_transitions(collector.buffer.transitions(), (1, 10))


@pytest.mark.parametrize("mode", MODES)
@given(
    lengths=st.lists(st.integers(1, 5), min_size=1, max_size=4),
    requests=st.lists(st.tuples(st.booleans(), st.integers(0, 9)), max_size=5),
)
def test_a_native_env_gives_exact_counts_and_no_false_transition(mode, lengths, requests):
    with pool_of(mode, len(lengths), lengths=lengths) as envs:
        collector, total = collector_on(envs), 0
        for by_episodes, count in requests:
            summary = collector.collect(**{"episodes" if by_episodes else "steps": count})
            assert (len(summary.episodes) if by_episodes else summary.steps) == count
            assert summary.returns == summary.lengths
            assert set(summary.lengths) <= set(lengths)
            total += summary.steps
        assert len(collector.buffer) == total
        if total:
            assert_true_transitions(collector.buffer.transitions(), lengths)


@pytest.mark.parametrize("mode", MODES)
def test_a_native_test_cuts_an_endless_episode(mode):
    result = train(
        f"env=worlds:Walk +env.kwargs={{mode:{mode},lengths:[2,-1]}} collector=native",
        "collector.num_envs=2 policy=random trainer.total_steps=1",
        "trainer.episode_per_test=6 trainer.test_max_steps=5",
    )
    assert sorted(result.test_lengths) == [2, 2, 2, 5, 5, 5]


@pytest.mark.slow
def test_a_native_cartpole_repeats_itself_and_says_that_its_resume_is_not_exact(caplog):
    run = (
        f"env=CartPole-v1 collector=native collector.num_envs=3 policy=dqn {SMALL} {SPY}",
        "trainer.warmup_steps=190 trainer.total_steps=200 trainer.episode_per_test=4",
    )
    assert_same_run(train(*run).path, train(*run).path)
    result = resume(interrupted(100, *run))
    assert (result.env_steps, result.resume_exact) == (200, False)
    assert "env 0, 1, 2 could not be restored" in caplog.text
    stored = Spy.instances[-1].run.buffer.transitions()
    obs, next_obs = stored["obs"], stored["next_obs"]
    assert next_obs[:, 0] == pytest.approx(obs[:, 0] + 0.02 * obs[:, 1], abs=1e-6)
    jumps = (obs[1:] != next_obs[:-1]).any(1) & ~(stored["terminated"] | stored["truncated"])[:-1]
    assert (len(obs), jumps.sum() <= 2) == (200, True)  # from one env's rows to the next's


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("env=Pendulum-v1", "no vector implementation"),
        ("env=CartPole-v1 wrapper=[frame_stack]", "wrapper.frame_stack"),
        ("env=CartPole-v1 trainer.reward_metric=sum", "trainer.reward_metric"),
    ],
)
def test_what_a_native_env_cannot_do_is_refused(overrides, message):
    with pytest.raises(runner.UsageError, match=message):
        train("policy=random collector=native", overrides)


@pytest.mark.slow
def test_workers_give_the_same_run_as_one_process_also_across_a_resume():
    run = (
        f"env=Pendulum-v1 env.max_episode_steps=9 policy=sac {SMALL} collector.num_envs=3",
        "trainer.warmup_steps=40 trainer.total_steps=60 trainer.step_per_collect=2",
        "trainer.episode_per_test=1 trainer.batch_size=8",
    )
    result = resume(interrupted(50, *run, "collector=subprocess collector.num_workers=2"))
    assert result.resume_exact
    assert_same_run(result.path, train(*run).path)
    assert not workers()


@pytest.mark.slow
def test_an_id_that_a_script_registered_is_known_to_the_workers(monkeypatch):
    class Local(Walk):
        pass

    monkeypatch.setitem(gym.registry, "Local-v0", gym.envs.registration.EnvSpec("Local-v0", Local))
    result = train(
        "env=Local-v0 collector=subprocess policy=random trainer.total_steps=20", NO_TESTS
    )
    assert result.episodes == 2


@pytest.mark.slow
def test_async_resumes_with_the_steps_that_were_under_way(caplog):
    path = interrupted(
        40,
        "env=worlds:Walk +env.kwargs={lengths:[7],sleeps:[0,0.2],log:steps} collector=async",
        f"collector.num_envs=2 policy=dqn {SMALL} {SPY} {NO_TESTS}",
        "trainer.warmup_steps=50 trainer.total_steps=60",
    )
    assert report(path)["env_steps"] == 40 <= sum(steps_seen()) <= 42
    result = resume(path)
    assert (result.env_steps, result.gradient_steps, result.resume_exact) == (60, 10, False)
    assert "whatever order" in caplog.text
    assert "could not be restored" not in caplog.text
    stored = Spy.instances[-1].run.buffer.transitions()
    assert len(stored["obs"]) == 60
    assert not stored["truncated"].any()
    assert_true_transitions(stored, (7, 7))


@pytest.mark.slow
def test_async_begins_no_step_beyond_the_budget():
    result = train(
        "env=worlds:Walk +env.kwargs={sleeps:[0,0.02],log:steps} collector=async",
        f"collector.num_envs=2 policy=dqn {SMALL} {NO_TESTS}",
        "trainer.warmup_steps=20 trainer.total_steps=31",
    )
    assert (sum(steps_seen()), result.gradient_steps) == (31, 11)


@pytest.mark.slow
def test_async_goes_on_beside_an_env_that_hangs_until_its_time_out():
    make = functools.partial(Walk, fault="hang")
    with closing(AsyncPool(make, num_envs=2, wait_num=2, timeout=0, worker_timeout=2)) as envs:
        stream = collector_on(envs).take_steps(10**9)
        while not notes("hanging"):
            next(stream)
        assert [0] in [step.env_ids for step in itertools.islice(stream, 3)]
        with pytest.raises(runner.TrainingError, match=r"worker 1 \(env 1\) has not answered"):
            sum(1 for _ in stream)
    assert not workers()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", "(?s)failed: Traceback.*worlds.py.*RuntimeError: the env broke"),
        ("exit", "exited with status 3"),
        ("hang collector.worker_timeout=2", "has not answered for 2 seconds"),
    ],
)
@pytest.mark.slow
def test_a_worker_that_fails_is_named_and_none_is_left(fault, message):
    with pytest.raises(runner.TrainingError, match=r"Env worker 1 \(envs 1 to 2\)") as caught:
        train(
            f"env=worlds:Walk +env.kwargs.fault={fault} policy=random hydra.run.dir=run",
            f"collector=subprocess collector.num_envs=3 collector.num_workers=2 {NO_TESTS}",
        )
    assert caught.match(message)
    assert report("run")["status"] == "failed"
    assert not workers()


def test_a_mistake_that_a_worker_finds_is_still_the_user_s():
    with pytest.raises(runner.UsageError, match=r"env\.kwargs do not fit"):
        train("env=worlds:Walk +env.kwargs.colour=red policy=random collector=subprocess")
    assert not workers()
    assert not Path("outputs").exists()


@pytest.mark.skipif(os.name != "posix", reason="it sends SIGKILL")
@pytest.mark.slow
def test_a_worker_that_hangs_does_not_outlive_a_killed_run():
    Path("script.py").write_text(  # with no guard around its code, as users write them
        "import functools, sys, numpy, worlds\n"
        "from runner.envs import SubprocessPool\n"
        "assert 'torch' not in sys.modules\n"
        "make = functools.partial(worlds.Walk, fault='hang')\n"
        "envs = SubprocessPool(make, num_envs=2, num_workers=1)\n"
        "envs.reset([1])\n"
        "while True:\n"
        "    envs.step([1], numpy.zeros(2, int))\n"
    )
    with subprocess.Popen([sys.executable, "script.py"]) as script:
        while not notes("hanging"):
            with pytest.raises(subprocess.TimeoutExpired):
                script.wait(0.1)
        worker = psutil.Process(int(notes("hanging")[0]))
        script.send_signal(signal.SIGKILL)
    for _ in range(600):
        if not psutil.wait_procs([worker], 0.1)[1] or worker.status() == psutil.STATUS_ZOMBIE:
            return
    worker.kill()
    pytest.fail("the worker lived on")
