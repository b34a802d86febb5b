"""Windows of a buffer and chunks of a rollout, held against plain lists."""

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from runner.data import Buffer, Dataset, PrioritizedBuffer
from runner.replay.windows import WindowSampler, chunked_order

SPACES = spaces.Box(0, np.inf, ()), spaces.Discrete(1000)


def filled(buffer, steps):
    """Row n has n as its observation, action and reward. Returns each env's rows, in order."""
    played = [[] for _ in range(buffer.num_envs)]
    for n, (env_id, end) in enumerate(steps):
        row = np.array([(n, n, n, end == 1, end == 2, n + 1)], buffer.row_type)
        buffer.add([env_id % buffer.num_envs], row)
        played[env_id % buffer.num_envs].append((n, end))
    return played


@given(
    st.lists(st.tuples(st.integers(0, 2), st.sampled_from([0, 0, 0, 1, 2])), min_size=1),
    st.tuples(*(st.integers(1, most) for most in (3, 9, 5, 4))),
    st.integers(0, 4),
)
def test_a_window_restarts_exactly_where_a_step_does_not_follow(steps, sizes, burn_in):
    envs, capacity, length, n_step = sizes
    buffer = Buffer(*SPACES, envs, size=envs * capacity)
    kept = [rows[-capacity:] for rows in filled(buffer, steps)]
    follower = {a: b for rows in kept for (a, end), (b, _) in zip(rows, rows[1:]) if not end}  # noqa: B905, RUF007
    sampler = WindowSampler(buffer, 3 * length, length, burn_in, n_step)
    sampler.draw(np.random.default_rng(0))
    sampler.read(1.0, n_step)
    context = {name: array.reshape(3, -1) for name, array in sampler._context.items()}
    for lane, rows in enumerate(sampler.sample.rows.reshape(3, -1)):
        sides = (context[side][lane] if side in context else [] for side in ("before", "after"))
        seen = np.concatenate([next(sides), rows["obs"], next(sides)]).astype(int).tolist()
        window = context["steps"][lane]
        assert window["action"].tolist() == window["reward"].tolist() == seen
        follows = [follower.get(a) == b for a, b in zip(seen, seen[1:])]  # noqa: B905, RUF007
        assert (~window["restart"]).tolist() == [False, *follows]
        assert all(a not in follower for a, ok in zip(seen, follows, strict=False) if not ok)
        # The step that `last` names is the one whose next_obs the n-step row has.
        assert [seen[burn_in + t] + 1 for t in context["last"][lane]] == rows["next_obs"].tolist()


def weighted_shares(sampler, draws=1000):
    rng, totals = np.random.default_rng(0), np.zeros(len(sampler.buffer.rows))
    for _ in range(draws):
        sampler.draw(rng)
        np.add.at(totals, sampler.sample.indices, sampler.sample.weight)
    return totals / totals.sum()


def test_every_row_is_drawn_equally_often_whatever_its_place_in_an_episode_or_ring():
    buffer = Buffer(*SPACES, 2, size=16)
    filled(buffer, [(n % 4 == 0, n % 5 == 0) for n in range(16)])  # one ring is full, one is not
    shares = weighted_shares(WindowSampler(buffer, 96, 3, 2, 1))
    assert shares[buffer.indices()] == pytest.approx(1 / 12, rel=0.05)


def test_priorities_draw_windows_and_full_correction_undoes_that():
    buffer = PrioritizedBuffer(*SPACES, size=12, alpha=1, beta=0)
    filled(buffer, [(0, 0)] * 12)
    buffer.set_priorities(range(12), [1] * 5 + [19] + [1] * 6)
    shares = weighted_shares(WindowSampler(buffer, 192, 3, 0, 1), 500)
    # Row 5 lies in three windows, its neighbours in two of those, and theirs in one.
    assert shares * 30 == pytest.approx([1, 1, 1, 3, 5, 7, 5, 3, 1, 1, 1, 1], rel=0.1)
    buffer.beta = 1
    assert weighted_shares(WindowSampler(buffer, 192, 3, 0, 1), 500) == pytest.approx(
        1 / 12, rel=0.1
    )


def test_no_part_of_a_window_reaches_a_held_out_row():
    buffer = Buffer(*SPACES, size=20)
    filled(buffer, [(0, n % 5 == 4) for n in range(20)])
    sampler = WindowSampler(Dataset(*SPACES, buffer.get(range(20))), 400, 4, 3, 2)
    sampler.hold_out(np.arange(20) // 5 == 1)
    sampler.draw(np.random.default_rng(0))
    sampler.read(1.0, 2)
    assert set(sampler._context["steps"]["action"]) == {*range(5), *range(10, 20)}


@given(st.integers(1, 60), st.integers(1, 9), st.integers(0, 99))
def test_a_pass_has_each_row_once_in_chunks_that_start_with_a_lane(count, length, seed):
    order = chunked_order(count, length, np.random.default_rng(seed))
    assert sorted(order) == list(range(count))
    jumps = np.flatnonzero(np.diff(order) % count != 1) + 1
    assert not (jumps % length).any()
