import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rows import ENDINGS, ROW, SPACES, row

from runner.data import Buffer, Sample
from runner.replay.returns import gae


def read(buffer, indices, gamma, n_step):
    sample = Sample(ROW, len(indices))
    sample.indices[:] = indices
    buffer.read(sample, gamma, n_step)
    return sample


@pytest.mark.parametrize(
    ("terminated", "truncated", "target"), [(False, True, 5.5), (True, False, 1), (True, True, 1)]
)
def test_only_termination_stops_the_bootstrap(terminated, truncated, target):
    buffer = Buffer(*SPACES, size=4)
    buffer.add([0], row(1, terminated, truncated))
    sample = buffer.sample(1, np.random.default_rng(0), gamma=0.9)
    assert sample.rows["reward"] + sample.discount * 5 == pytest.approx(target)
    assert gae(row(1, terminated, truncated), np.zeros(1), np.full(1, 5), 0.9, 1) == pytest.approx(
        target
    )


def test_n_step_returns_stop_at_the_write_cursor():
    buffer = Buffer(*SPACES, size=5)
    for reward in range(1, 8):
        buffer.add([0], row(reward))
    sample = read(buffer, buffer.indices()[2:4], gamma=0.5, n_step=3)
    assert sample.rows["reward"].tolist() == [9.75, 9.5]
    assert sample.discount.tolist() == [0.125, 0.25]


def test_sampling_is_uniform_over_envs_of_unequal_fill():
    buffer = Buffer(*SPACES, 3, size=30)
    for name, env_id in enumerate([0, 2, 2, 2]):
        buffer.add([env_id], row(1, name=name + 1))
    names = buffer.sample(8000, np.random.default_rng(0), gamma=1).rows["obs"]
    assert np.bincount(names.astype(int)) / 8000 == pytest.approx(
        [0, 0.25, 0.25, 0.25, 0.25], abs=0.02
    )


@given(
    steps=st.lists(
        st.tuples(st.integers(0, 2), st.integers(-5, 5), ENDINGS), min_size=1, max_size=40
    ),
    capacity=st.integers(1, 8),
    n_step=st.integers(1, 5),
)
def test_returns_match_a_naive_model(steps, capacity, n_step):
    buffer, history = Buffer(*SPACES, 3, size=3 * capacity), [[], [], []]
    for name, (env_id, reward, flags) in enumerate(steps):
        buffer.add([env_id], row(reward, *flags, name=name))
        history[env_id].append((name, reward, *flags))
    expected = {}
    for kept in (rows[-capacity:] for rows in history):
        for start, (name, *_) in enumerate(kept):
            total, discount = 0.0, 1.0
            for last, reward, terminated, truncated in kept[start : start + n_step]:
                total, discount = total + discount * reward, 0 if terminated else discount / 2
                expected[name] = (total, discount, last + 0.5)
                if terminated or truncated:
                    break
    restored = Buffer(*SPACES, 3, size=3 * capacity)
    restored.load_state_dict(buffer.state_dict())
    assert restored.transitions()["obs"].tolist() == list(expected)
    drawn = restored.sample(50, np.random.default_rng(0), 0.5, n_step)
    for sample in (read(restored, restored.indices(), 0.5, n_step), drawn):
        for got, discount in zip(sample.rows, sample.discount, strict=True):
            assert (got["reward"], discount, got["next_obs"]) == expected[int(got["obs"])]


@given(st.lists(st.tuples(*[st.integers(-5, 5)] * 3, ENDINGS), min_size=1, max_size=20))
def test_gae_is_the_weighted_sum_of_later_errors(steps):
    gamma, lam = 0.9, 0.7
    rows = np.concatenate([row(reward, *flags) for reward, _, _, flags in steps])
    expected = []
    for start in range(len(steps)):
        expected.append(0.0)
        for lag, (reward, value, next_value, flags) in enumerate(steps[start:]):
            expected[-1] += (gamma * lam) ** lag * (
                reward + gamma * next_value * (not flags[0]) - value
            )
            if any(flags):
                break
    values, next_values = (np.array([step[n] for step in steps], float) for n in (1, 2))
    assert gae(rows, values, next_values, gamma, lam) == pytest.approx(expected)
