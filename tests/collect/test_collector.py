import itertools
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensor_toys import TensorCounter
from toys import Counter, made

from runner import TrainingError
from runner.collect import Collector, summarise
from runner.data import Buffer
from runner.envs import SyncPool, TensorPool


def sync_pool(lengths, **kwargs):
    remaining = iter(lengths)
    return SyncPool(lambda: Counter(next(remaining), **kwargs), num_envs=len(lengths))


def tensor_pool(lengths, **kwargs):
    """It counts each env's steps and episodes in `made`, as a Counter does itself."""
    envs = TensorPool(lambda: TensorCounter(lengths, **kwargs), num_envs=len(lengths))
    made.extend(SimpleNamespace(steps=0, resets=0) for _ in lengths)

    def step_and_count():
        envs.step_all()
        for env_id in np.flatnonzero(envs.active):
            made[env_id].steps += 1
            made[env_id].resets += envs.outcomes["length"][env_id] == 1

    envs.run_step = step_and_count
    return envs


@pytest.fixture(params=[sync_pool, tensor_pool])
def collector_of(request):
    def make(*lengths, size=None, **kwargs):
        made.clear()
        envs = request.param(lengths, **kwargs)
        spaces = envs.observation_space, envs.action_space
        buffer = size and Buffer(*spaces, len(lengths), size=size)
        return Collector(envs, lambda obs: np.zeros(len(obs), int), buffer)

    return make


def steps_seen():
    return [env.steps for env in made]


def test_a_collect_stops_mid_episode_and_the_next_carries_on(collector_of):
    collector = collector_of(100_000)
    summary = collector.collect(steps=32)
    assert (steps_seen(), summary.returns, summary.return_mean) == ([32], [], None)
    (step,) = collector.take_steps(1)
    assert (step.rows["obs"].item(), made[0].resets) == (32, 1)


def test_envs_take_turns_where_the_count_does_not_divide(collector_of):
    collector = collector_of(*[100] * 4)
    collector.collect(steps=10)
    assert sum(steps_seen()) == 10
    collector.collect(steps=10)
    assert steps_seen() == [5, 5, 5, 5]


def test_no_step_or_reset_is_drawn_beyond_the_last_episode():
    envs = SyncPool(lambda: gym.wrappers.TimeLimit(Counter(1000), 10), num_envs=1)
    stream = Collector(envs, lambda obs: [0]).take_episodes(30)
    assert made[0].resets == 0
    summary = summarise(stream)
    assert (len(summary.episodes), summary.steps) == (30, 300)
    assert (made[0].steps, made[0].resets) == (300, 30)


def test_a_stream_is_lazy_and_its_steps_can_be_kept(collector_of):
    steps = list(itertools.islice(collector_of(100).take_steps(50), 3))
    assert steps_seen() == [3]
    assert [step.rows["next_obs"].item() for step in steps] == [1, 2, 3]


def test_short_episodes_are_not_favoured(collector_of):
    summary = collector_of(1, 10).collect(episodes=10)
    assert steps_seen() == [5, 50]
    assert (summary.return_mean, summary.return_std) == (5.5, 4.5)
    assert (summary.length_mean, summary.length_std) == (5.5, 4.5)


@pytest.mark.parametrize("count", [3, 7])
def test_episode_counts_that_do_not_divide(collector_of, count):
    assert collector_of(2, 2, 2, 2).collect(episodes=count).lengths == [2] * count
    assert sum(steps_seen()) == 2 * count


def test_a_buffer_is_cleared_only_on_request(collector_of):
    first = collector_of(7, size=100)
    first.collect(steps=50)
    second = Collector(first.envs, first.actor, first.buffer)
    assert len(first.buffer) == 50
    second.reset()
    assert len(first.buffer) == 50
    second.reset(clear_buffer=True)
    assert len(first.buffer) == 0


def test_a_reset_ends_the_open_episode_in_the_buffer(collector_of):
    collector = collector_of(7, size=100)
    collector.collect(steps=2)
    collector.reset()
    collector.collect(steps=1)
    stored = collector.buffer.transitions()
    assert stored["obs"].ravel().tolist() == [0, 1, 0]
    assert stored["truncated"].tolist() == [False, True, False]


def test_the_last_next_obs_is_the_true_final_observation(collector_of):
    collector = collector_of(3, size=100)
    collector.collect(steps=12)
    stored = collector.buffer.transitions()
    assert stored["obs"].ravel().tolist() == [0, 1, 2] * 4
    assert stored["next_obs"].ravel().tolist() == [1, 2, 3] * 4
    assert stored["terminated"].tolist() == [False, False, True] * 4


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_reward_that_is_not_finite_is_never_stored(collector_of, bad):
    collector = collector_of(5, size=10, reward=bad)
    with pytest.raises(TrainingError, match="reward is not finite in env 0 at step 1"):
        collector.collect(steps=1)
    assert len(collector.buffer) == 0


def test_a_huge_reward_is_not_taken_for_infinity(collector_of):
    assert collector_of(1, reward=1e30).collect(steps=1).returns == [1e30]


@given(
    lengths=st.lists(st.integers(1, 6), min_size=1, max_size=5),
    requests=st.lists(st.tuples(st.booleans(), st.integers(0, 13)), max_size=8),
)
def test_counts_match_a_naive_model(collector_of, lengths, requests):
    collector = collector_of(*lengths, size=5000)
    taken, line = [0] * len(lengths), itertools.cycle(range(len(lengths)))
    for by_episodes, count in requests:
        expected = []
        for env in itertools.islice(line, count):
            taken[env] += lengths[env] - taken[env] % lengths[env] if by_episodes else 1
            expected += [lengths[env]] * (taken[env] % lengths[env] == 0)
        before = sum(steps_seen())
        summary = collector.collect(**{"episodes" if by_episodes else "steps": count})
        assert steps_seen() == taken
        assert summary.steps == sum(taken) - before
        assert sorted(summary.returns) == sorted(summary.lengths) == sorted(expected)
    times = [t % length for n, length in zip(taken, lengths, strict=True) for t in range(n)]
    assert collector.buffer.transitions()["obs"].ravel().tolist() == times
