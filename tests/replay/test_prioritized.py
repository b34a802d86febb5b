import runpy
import sys

import numpy as np
import pytest
from helpers import SMALL, SPY, assert_same_run, interrupted, resume, train, weights
from hypothesis import given
from hypothesis import strategies as st
from rows import SPACES, row
from toys import Spy

import runner
from runner.data import PrioritizedBuffer
from runner.policies import DQN
from runner.replay import sumtree

RUN = (
    f"env=CartPole-v1 policy=dqn {SMALL} buffer=prioritized engine.mode=eager collector.num_envs=2 "
    "buffer.size=50 policy.n_step=3 trainer.total_steps=120 trainer.warmup_steps=20 "
    "trainer.batch_size=8 trainer.episode_per_test=0 trainer.step_per_log=10"
)


@pytest.mark.parametrize("env_ids", [[0, 0, 0, 0], [0, 1, 1, 3]])
def test_chances_and_weights_follow_the_priorities(env_ids):
    buffer = PrioritizedBuffer(*SPACES, max(env_ids) + 1, size=8, alpha=1, beta=1)
    for name, env_id in enumerate(env_ids):
        buffer.add([env_id], row(1, name=name))
    buffer.set_priorities(buffer.indices(), [1, -2, 3, 4])
    assert buffer.chances(buffer.indices()) == pytest.approx([0.1, 0.2, 0.3, 0.4])
    for beta, expected in [(1, [1, 1 / 2, 1 / 3, 1 / 4]), (0.5, [1, 2**-0.5, 3**-0.5, 1 / 2])]:
        buffer.beta = beta
        sample = buffer.sample(1000, np.random.default_rng(0))
        names = sample.rows["obs"].astype(int)
        assert np.bincount(names) / 1000 == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.002)
        assert sample.weight == pytest.approx(np.take(expected, names))


@given(
    moves=st.lists(st.tuples(st.integers(0, 2), st.none() | st.floats(0, 9)), max_size=40),
    capacity=st.integers(1, 5),
)
def test_priorities_match_a_naive_model(moves, capacity):
    """A move adds a row to an env, or gives its newest row an error."""
    buffer = PrioritizedBuffer(*SPACES, 3, size=3 * capacity, alpha=0.5, beta=1)
    rings, highest = [[], [], []], 1
    for env_id, error in [(0, None), *moves]:
        if error is None or not rings[env_id]:
            buffer.add([env_id], row(1))
            rings[env_id] = [*rings[env_id], highest][-capacity:]
        else:
            buffer.set_priorities(buffer.indices()[sum(map(len, rings[: env_id + 1])) - 1], error)
            rings[env_id][-1], highest = max(error, 1e-6), max(highest, error)
    expected = np.sqrt(np.concatenate(rings)) / np.sqrt(np.concatenate(rings)).sum()
    assert buffer.chances(buffer.indices()) == pytest.approx(expected)
    drawn = buffer.sample_indices(500, np.random.default_rng(0))
    assert set(drawn) <= set(buffer.indices())
    assert [np.mean(drawn == i) for i in buffer.indices()] == pytest.approx(expected, abs=0.005)


def test_a_draw_at_the_very_end_finds_no_empty_place():
    tree, found = sumtree.empty(8), np.zeros(1, np.int64)
    sumtree.assign(tree, np.arange(3), np.array([0.1, 0.2, 0.3]))
    sumtree.find(tree, np.ones(1), found)
    assert found == 2


def test_a_priority_that_is_not_finite_changes_nothing():
    buffer = PrioritizedBuffer(*SPACES, size=4, alpha=1, beta=1)
    buffer.add([0, 0], np.concatenate([row(1), row(1)]))
    with pytest.raises(ValueError, match="finite"):
        buffer.set_priorities([0, 1], [5, np.nan])
    with pytest.raises(IndexError, match="index 2"):
        buffer.set_priorities([2], [5])
    assert buffer.chances([0, 1]).tolist() == [0.5, 0.5]


@pytest.mark.slow
def test_a_run_sets_priorities_anneals_beta_and_resumes_exactly():
    straight = train(RUN, SPY, "buffer.beta=lin_0_to_1_over_240").path
    buffer = Spy.instances[-1].run.buffer
    assert buffer.beta == 0.5
    assert len(set(buffer.chances(buffer.indices()))) > 25
    stopped = interrupted(70, RUN, "buffer.beta=lin_0_to_1_over_240")
    assert_same_run(straight, resume(stopped).path)
    unweighted = weights(train(RUN, "buffer.beta=0").path)
    assert any((value != unweighted[name]).any() for name, value in weights(straight).items())


class Silent(DQN):
    def update(self, batch, noise):
        return {"q": super().update(batch, noise)["q"]}


def test_a_policy_that_reports_no_errors_is_refused():
    with pytest.raises(runner.UsageError, match="Silent returns none"):
        train(RUN, "policy._target_=test_prioritized.Silent")


@given(st.integers(1, 300), st.integers(0, 99))
def test_the_tree_has_the_same_bits_without_numba(leaves, seed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "numba", None)
        plain = runpy.run_path(sumtree.__file__)
    assert (plain["numba"], sumtree.numba.__name__) == (None, "numba")
    results = []
    for module in (plain, vars(sumtree)):
        rng, tree, found = np.random.default_rng(seed), sumtree.empty(leaves), np.zeros(40, int)
        tree[len(tree) // 2 :][:leaves] = rng.random(leaves)
        module["refresh"](tree, 0, leaves)
        module["assign"](tree, rng.integers(leaves, size=50), rng.random(50))  # with repeats
        module["find"](tree, rng.random(40), found)
        results.append((tree.tobytes(), found.tolist()))
    assert results[0] == results[1]
