"""The C++ twins of the buffer's methods give the very bits of those in Python."""

import copy

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from rows import ENDINGS, ROW, SPACES

from runner.data import Buffer, Dataset, PrioritizedBuffer
from runner.replay import native, returns
from runner.replay.samplers import Sampler

pytestmark = pytest.mark.slow

NESTED = spaces.Dict(a=spaces.Box(-1, 1, (3,)), b=spaces.Discrete(5)), spaces.Box(-1, 1, (2,))


def random_rows(rng, kind, endings):
    rows = np.zeros(len(endings), kind)
    rows["terminated"], rows["truncated"] = np.transpose(endings)
    for field in (rows["reward"], rows["action"], rows["obs"]["a"], rows["next_obs"]["a"]):
        field[...] = rng.normal(size=field.shape)
    return rows


def assert_fills_alike(buffer, gamma, n_step, held_out=None):
    ours, theirs = Sampler(buffer, 40), Sampler(buffer, 40)
    for sampler in (ours, theirs) if held_out is not None else ():
        sampler.hold_out(held_out)
    native.drawer(ours, np.random.default_rng(0).random(40))()
    native.reader(ours, gamma, n_step)()
    theirs.draw(np.random.default_rng(0))
    theirs.read(gamma, n_step)
    for part in ("indices", "rows", "factors"):
        assert (getattr(ours.sample, part) == getattr(theirs.sample, part)).all(), part


@given(
    fills=st.lists(st.lists(ENDINGS, max_size=12), min_size=1, max_size=6).filter(any),
    capacity=st.integers(1, 9),
    n_step=st.integers(1, 12),
    gamma=st.floats(0, 1),
)
def test_drawing_and_reading_rings_of_any_fill(fills, capacity, n_step, gamma):
    buffer = Buffer(*NESTED, len(fills), size=capacity * len(fills))
    for env_id, endings in enumerate(fills):
        if endings:
            rows = random_rows(np.random.default_rng(env_id), buffer.row_type, endings)
            buffer.extend(env_id, rows)
    assert_fills_alike(buffer, gamma, n_step)


@given(breaks=st.lists(st.booleans(), min_size=4, max_size=30), n_step=st.integers(1, 5))
def test_a_dataset_s_breaks_and_held_out_rows(breaks, n_step):
    rows = np.zeros(len(breaks), ROW)
    rows["obs"], rows["reward"] = np.arange(len(rows)), np.arange(len(rows)) ** 0.5
    rows["next_obs"] = rows["obs"] + 1 + np.array(breaks)
    assert_fills_alike(Dataset(*SPACES, rows), 0.9, n_step, np.arange(len(rows)) % 3 == 0)


def test_adding_goes_round_each_ring():
    ours, theirs = (Buffer(*NESTED, 3, size=12) for _ in range(2))
    rng, rows = np.random.default_rng(0), np.zeros(3, ours.row_type)
    add = native.adder(ours, rows)
    for buffer in (ours, theirs):
        buffer.load_state_dict(copy.deepcopy(buffer.state_dict()))  # which must keep its arrays
        buffer.add([1], rows[:1])
    for _ in range(9):
        rows[...] = random_rows(rng, rows.dtype, [(False, False)] * 3)
        add()
        theirs.add([0, 1, 2], rows)
        assert ours.indices().tolist() == theirs.indices().tolist()
        assert (ours.rows == theirs.rows).all()


def test_other_ways_to_add_draw_and_read_are_left_to_python():
    class Doubled(Buffer):
        def read(self, sample, gamma, n_step=1):
            super().read(sample, gamma, n_step)
            sample.rows["reward"] *= 2

    images = Buffer(spaces.Box(0, 255, (40, 40), np.uint8), SPACES[1], size=4)
    ranked = Sampler(PrioritizedBuffer(*SPACES, size=4, alpha=1, beta=1), 2)
    assert native.reader(Sampler(Doubled(*SPACES, size=4), 2), 1, 1) is None
    assert native.adder(images, np.zeros(1, images.row_type)) is None
    assert native.drawer(ranked, np.zeros(2)) is None
    assert native.reader(ranked, 1, 1) is not None


def test_backward_sums():
    rng = np.random.default_rng(0)
    values, decays = rng.normal(size=5000).astype(np.float32), 0.95 * (rng.random(5000) < 0.98)
    assert (native.backward_sums(values, decays) == returns.backward_sums(values, decays)).all()
