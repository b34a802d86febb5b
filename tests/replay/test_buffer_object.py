"""The buffer from Python, with and without images, against lists of rows."""

import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
import toys
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from rows import ENDINGS, SPACES, row

from runner.collect import Collector
from runner.core import memory
from runner.core.spaces.records import unpack
from runner.data import Buffer, PrioritizedBuffer, load, restore
from runner.envs import SyncPool

STACK = spaces.Box(0, 255, (3, 32, 32), np.uint8)
MIXED = spaces.Dict(stack=STACK, photo=spaces.Box(0, 255, (20, 20, 3), np.uint8), name=SPACES[0])
PRIORITIZED = {"alpha": 0.5, "beta": "lin_0.4_to_1"}


def make(prioritized, *arguments, size):
    if prioritized:
        return PrioritizedBuffer(*arguments, size=size, **PRIORITIZED)
    return Buffer(*arguments, size=size)


class Lazy:
    """A saved array that offers no more than a checkpoint's does."""

    def __init__(self, array):
        assert array.flags.c_contiguous
        assert array.base is not None
        self._array = array.copy()

    def __len__(self):
        return len(self._array)

    def __array__(self, dtype=None, copy=None):
        return self._array


def lazily(state):
    if isinstance(state, dict):
        return {key: lazily(value) for key, value in state.items()}
    if isinstance(state, list | tuple):
        return type(state)(map(lazily, state))
    return Lazy(state) if isinstance(state, np.ndarray) else state


@settings(max_examples=30)
@given(
    steps=st.lists(st.tuples(st.integers(0, 2), ENDINGS, st.booleans()), min_size=1, max_size=30),
    capacity=st.integers(1, 6),
    prioritized=st.booleans(),
)
def test_episodes_and_extras_match_a_naive_model(steps, capacity, prioritized):
    buffer, history = make(prioritized, *SPACES, 3, size=3 * capacity), [[], [], []]
    for name, (env_id, flags, has_cost) in enumerate(steps):
        buffer.add([env_id], row(1, *flags, name=name), {"cost": [name + 1]} if has_cost else None)
        history[env_id].append((name, any(flags), has_cost * (name + 1)))
    names, before, after, unfinished, costs = [], [], [], [], []
    for kept in (rows[-capacity:] for rows in history):
        for at, (name, ended, cost) in enumerate(kept):
            names.append(name)
            costs.append(cost)
            before.append(name if at == 0 or kept[at - 1][1] else kept[at - 1][0])
            after.append(name if ended or at == len(kept) - 1 else kept[at + 1][0])
            unfinished += [] if any(later[1] for later in kept[at:]) else [name]
    buffer.save("buffer.hdf5")
    copied = make(prioritized, *SPACES, 3, size=3 * capacity)
    copied.load_state_dict(lazily(buffer.state_dict()))
    for each in (buffer, copied, restore("buffer.hdf5")):
        indices = each.indices()
        assert indices.tolist() == buffer.indices().tolist()
        assert each.get(indices)["obs"].tolist() == names
        assert each.get(each.previous(indices))["obs"].tolist() == before
        assert each.get(each.next(indices))["obs"].tolist() == after
        assert each.get(each.unfinished())["obs"].tolist() == unfinished
        assert each.extras.get("cost", np.zeros(3 * capacity))[indices].tolist() == costs
        rng = np.random.default_rng(0)
        if finished := set(names) - set(unfinished):
            assert set(each.sample(400, rng, finished=True).rows["obs"]) == finished
        else:
            with pytest.raises(ValueError, match="no finished episode"):
                each.sample_indices(1, rng, finished=True)
        assert set(each.sample_indices(400, rng)) == set(indices)


def test_an_open_episode_of_any_length_is_found():
    buffer = Buffer(*SPACES, size=5000)
    buffer.extend(0, np.concatenate([row(1, True), *[row(1)] * 3000]))
    assert buffer.unfinished().tolist() == list(range(1, 3001))


def test_mistakes_are_refused_and_change_nothing():
    buffer = Buffer(*SPACES, 2, size=4)
    buffer.add([1], row(1), {"cost": [1]})
    buffer.add([1], row(2), {"cost": [0.5]})
    for index in (0, 4, -1, 2.0):
        with pytest.raises(IndexError):
            buffer.get([index])
    for env_ids, extras in [([0, 1], None), ([0], {"cost": [[1, 2]]}), ([0], {"note": ["text"]})]:
        with pytest.raises(ValueError, match=r"shape|numbers"):
            buffer.add(env_ids, row(3), extras)
    assert buffer.extras["cost"][buffer.indices()].tolist() == [1, 0.5]


FRAMES = st.lists(st.integers(0, 3), min_size=8, max_size=8)


@settings(max_examples=40)
@given(
    moves=st.lists(st.tuples(st.integers(0, 1), st.booleans(), FRAMES), min_size=1, max_size=20),
    capacity=st.integers(1, 4),
)
def test_images_come_back_whatever_their_overlap(moves, capacity):
    """A move adds to an env, or overwrites its oldest row. Frames differ in their last byte."""
    buffer, rings = Buffer(MIXED, SPACES[1], 2, size=2 * capacity), [[], []]
    for name, (env_id, overwrite, frames) in enumerate(moves):
        new = np.zeros(1, buffer.row_type)
        for side, values in [("obs", frames[:4]), ("next_obs", frames[4:])]:
            new[side]["stack"][0, :, -1, -1], new[side]["photo"][0, -1, -1, -1] = (
                values[:3],
                values[3],
            )
            new[side]["name"] = name
        if overwrite and rings[env_id]:
            buffer.set(buffer.indices()[env_id * len(rings[0])], new)
            rings[env_id][0] = new
        else:
            buffer.add([env_id], new)
            rings[env_id] = [*rings[env_id], new][-capacity:]
        if name % 5 == 2:
            buffer.load_state_dict(lazily(buffer.state_dict()))
        np.testing.assert_equal(buffer.transitions(), unpack(np.concatenate(rings[0] + rings[1])))


class Screen(toys.Counter):
    """Each frame is filled with its own number."""

    def __init__(self, length, side=32):
        super().__init__(length, truncates=True)
        self.observation_space = spaces.Box(0, 255, (side, side), np.uint8)

    def observe(self):
        return np.full(self.observation_space.shape, (self.steps + self.resets) % 256, np.uint8)


@pytest.mark.parametrize("prioritized", [False, True])
@pytest.mark.parametrize("n_step", [1, 2])
def test_each_sampled_stack_is_the_one_that_the_policy_saw(prioritized, n_step):
    envs, seen = (
        SyncPool(lambda: gym.wrappers.FrameStackObservation(Screen(3), 4), 0, num_envs=1),
        [],
    )
    buffer = make(prioritized, envs.observation_space, envs.action_space, size=8)

    def number(step):
        step.rows["reward"] = len(reached)
        reached.append(step.rows["next_obs"][0].copy())

    reached = []
    Collector(envs, lambda obs: seen.append(obs[0]) or [0], buffer, number).collect(steps=20)
    rows = buffer.sample(200, np.random.default_rng(0), gamma=0, n_step=n_step).rows
    assert set(rows["reward"]) == set(range(12, 20))
    for got, at in zip(rows, rows["reward"].astype(int), strict=True):
        last = min(at + n_step - 1, at // 3 * 3 + 2, 19)
        np.testing.assert_array_equal([got["obs"], got["next_obs"]], [seen[at], reached[last]])


@pytest.mark.parametrize("depth", [None, 4])
def test_an_atari_step_takes_at_most_7500_bytes(depth, monkeypatch):
    monkeypatch.setattr("runner.replay.frames.PIECE_BYTES", 50_000)

    def make_env():
        return (
            gym.wrappers.FrameStackObservation(Screen(50, 84), depth) if depth else Screen(50, 84)
        )

    envs = SyncPool(make_env, 0, num_envs=2)
    collector = Collector(envs, lambda obs: [0, 0])
    tracemalloc.start()
    collector.buffer = Buffer(envs.observation_space, envs.action_space, 2, size=600)
    collector.collect(steps=1500)
    before, _ = tracemalloc.get_traced_memory()
    collector.buffer = None
    used = before - tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 600 * 84 * 84 < used < 600 * 7500


def test_a_state_dict_is_cut_at_fixed_places(monkeypatch):
    monkeypatch.setattr(memory, "PIECE_BYTES", 3 * row(0).itemsize)
    buffer, copy = Buffer(*SPACES, size=9), Buffer(*SPACES, size=9)
    buffer.extend(0, np.concatenate([row(reward) for reward in range(7)]))
    assert [len(piece) for piece in buffer.state_dict()["rings"][0]] == [3, 3, 1]
    copy.load_state_dict(lazily(buffer.state_dict()))
    assert copy.transitions()["reward"].tolist() == list(range(7))


def test_a_saved_prioritised_buffer_of_dict_observations_gives_the_same_next_batch():
    rng = np.random.default_rng(0)
    buffer = make(True, MIXED, SPACES[1], 2, size=10)
    rows = np.zeros(14, buffer.row_type)
    rows["reward"], rows["obs"]["name"] = rng.random((2, 14))
    rows["next_obs"]["stack"] = rng.integers(256, size=(14, *STACK.shape))
    buffer.add([0, 0, 1] * 4, rows[:12])
    buffer.set_priorities(buffer.indices(), 5 * rng.random(len(buffer)))
    buffer.beta = 0.7
    buffer.save("my buffer.hdf5")
    np.testing.assert_equal(load("my buffer.hdf5").transitions(), buffer.transitions())
    batches = []
    for each in (buffer, restore("my buffer.hdf5")):
        each.add([0, 1], rows[12:])
        sample = each.sample(32, np.random.default_rng(1), gamma=0.9, n_step=2)
        batches.append([sample.indices, unpack(sample.rows), sample.factors, each.beta_schedule])
    np.testing.assert_equal(*batches)
