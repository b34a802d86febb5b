"""What rebrac and rlpd take from a dataset: the next action, and half of each batch."""

import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from contract import small, write_random_dataset
from gymnasium import spaces
from helpers import assert_same_run, interrupted, signal_at, train
from hypothesis import given
from hypothesis import strategies as st
from policy_parts import VECTOR, batch_of, make, set_output

from runner.core.errors import UsageError
from runner.core.spaces.records import blank_extras, row_type
from runner.data import Buffer, Dataset, PrioritizedBuffer, load
from runner.engine.graphs import Engine
from runner.launch.starting import start_or_resume
from runner.nets.layers import EnsembleLayerNorm
from runner.policies import Noise
from runner.training.replay_learner import ReplayLearner

TWO = spaces.Box(-1, 1, (2,))
WIDE = spaces.Box(-1000, 1000, (1,))
LINEAR = "policy.hidden_sizes=[] policy.target_noise=0"
PENDULUM = "env=Pendulum-v1 env.max_episode_steps=9 trainer.episode_per_test=0"


@pytest.mark.parametrize(("is_known", "penalty"), [(True, 0.3 * (0.5**2 + 1.5**2)), (False, 0)])
def test_rebrac_s_target_pays_for_the_distance_from_the_data_s_next_action(is_known, penalty):
    policy = make("rebrac", TWO, f"{LINEAR} policy.critic_penalty=0.3")
    set_output(policy.target_actor.network.layers[-1], [math.atanh(0.5)] * 2)
    set_output(policy.target_critics.network.layers[-1], [7.0, 3.0], 2.0)  # they say 9 and 5
    extras = {"next_action": torch.tensor([[0.0, -1]]), "has_next_action": torch.tensor([is_known])}
    batch = batch_of([1.0, 1.0], 1, 0.5)._replace(extras=extras)
    assert policy.td_target(batch, Noise(0)).item() == pytest.approx(1 + 0.5 * (5 - penalty))


def test_rebrac_s_actor_loss_and_its_gradient():
    policy = make("rebrac", TWO, f"{LINEAR} policy.actor_penalty=0.4")
    set_output(policy.actor.layers[-1], [math.atanh(0.5)] * 2)
    set_output(policy.critics.layers[-1], [-3.0, -10.0], 2.0)  # the lower one says -8
    loss = policy.actor_loss(batch_of([0.25, 1.0], 1, 0.5))
    assert loss.item() == pytest.approx(0.4 * (0.25**2 + 0.5**2) + 1)
    (slopes,) = torch.autograd.grad(loss, policy.actor.layers[-1].bias)
    expected = [(0.4 * 2 * gap - 2 / 8) * (1 - 0.5**2) for gap in (0.25, -0.5)]
    assert slopes.tolist() == pytest.approx(expected)


@pytest.mark.parametrize(("name", "critics"), [("rebrac", 2), ("rlpd", 10)])
def test_the_critics_alone_have_layer_norm(name, critics):
    policy = make(name, TWO, "policy.hidden_sizes=[4,4]")
    norms = [each for each in policy.critics.modules() if isinstance(each, EnsembleLayerNorm)]
    assert [len(each.weight) for each in norms] == [critics] * 2
    assert not any(isinstance(each, torch.nn.LayerNorm) for each in policy.actor.modules())


def test_rlpd_aims_at_half_of_sac_s_entropy_unless_told_otherwise():
    goals = (make("rlpd", TWO, words).target_entropy for words in ("", "policy.target_entropy=0"))
    assert [goal.value.item() for goal in goals] == [-1, 0]


def rows_of(ends, first=0):
    """Row n has n as its observation, action and reward."""
    rows = [
        ([n], [n], n, end == "terminated", end == "truncated", [n + 1 + 0.5 * (end == "gap")])
        for n, end in enumerate(ends, first)
    ]
    return np.array(rows, row_type(VECTOR, WIDE))


def batch_from(policy, buffer, size, prior_data=None):
    learner = ReplayLearner(policy, Engine(torch.device("cpu")), 0, buffer, size, prior_data)
    learner._fill()
    return learner._tensors.batch(policy)


@given(
    st.lists(st.sampled_from([None] * 5 + ["terminated", "truncated", "gap"]), min_size=1),
    st.integers(1, 4),
    st.sampled_from([None, 3, 8]),
)
def test_the_next_action_is_the_one_taken_where_the_return_ends(ends, n_step, ring):
    if ring is None:
        store = Dataset(VECTOR, WIDE, rows_of(ends))
    else:
        store, ends = Buffer(VECTOR, WIDE, size=ring), [e if e != "gap" else None for e in ends]
        store.extend(0, rows_of(ends))
    policy = make("rebrac", WIDE, f"{LINEAR} policy.n_step={n_step} policy.normalize_obs=false")
    batch = batch_from(policy, store, 64)
    is_known, actions = batch.extras["has_next_action"], batch.extras["next_action"]
    starts = batch.obs[:, 0].int().tolist()
    expected = [n + n_step < len(ends) and not any(ends[n : n + n_step]) for n in starts]
    assert is_known.tolist() == expected
    assert actions[is_known].equal(batch.next_obs[is_known])


@pytest.mark.parametrize("memory", ["", "policy.memory=gru policy.sequence_length=2"])
def test_half_of_a_batch_is_from_each_store_with_that_store_s_returns(memory):
    policy = make(
        "rlpd", WIDE, f"policy.hidden_sizes=[4] policy.n_step=2 policy.gamma=0.5 {memory}"
    )
    policy.extra_fields = {"mark": 7.0}
    buffer, data = Buffer(VECTOR, WIDE, size=9), Dataset(VECTOR, WIDE, rows_of([None] * 3, 100))
    buffer.declare(blank_extras(policy.extra_fields))
    own = np.zeros(2, buffer.row_type)
    own[list(data.row_type.names)] = rows_of([None, "terminated"], 1)
    buffer.extend(0, own)
    learner = ReplayLearner(policy, Engine(torch.device("cpu")), 0, buffer, 80, data)
    learner._fill()
    batch = learner._tensors.batch(policy)
    columns = batch.action[:, 0], batch.reward, batch.discount, batch.extras["mark"]
    rows = list(map(tuple, torch.stack(columns, 1).tolist()))
    assert set(rows[:40]) == {(1, 2, 0, 0), (2, 2, 0, 0)}
    assert set(rows[40:]) == {(100, 150.5, 0.25, 7), (101, 152, 0.25, 7), (102, 102, 0.5, 7)}
    if memory:
        steps = learner.sampler._context["steps"].reshape(40, -1)
        assert steps["action"][:, 8:10].ravel().tolist() == batch.action.ravel().tolist()


def test_priorities_are_set_by_the_buffer_s_own_rows_and_both_halves_weigh_alike():
    policy = make("rlpd", WIDE, "policy.hidden_sizes=[4]")
    buffer = PrioritizedBuffer(VECTOR, WIDE, size=9, alpha=1, beta=1)
    buffer.extend(0, rows_of(["terminated"] * 2, 10))
    data = Dataset(VECTOR, WIDE, rows_of(["terminated"] * 2, 900))
    buffer.set_priorities([0, 1], [1, 3])
    set_output(policy.critics.layers[-1], [0.0] * 10)
    learner = ReplayLearner(policy, Engine(torch.device("cpu")), 0, buffer, 16, data)
    learner.learn(1)
    assert learner.sampler.sample.weight == pytest.approx([1] * 2 + [1 / 3] * 6 + [0.5] * 8)
    assert buffer.chances([0, 1]) == pytest.approx([10 / 21, 11 / 21])


def test_rlpd_scales_the_dataset_s_actions_once_and_normalises_by_both_stores():
    write_random_dataset(lambda: gym.make("Pendulum-v1"))
    run = PENDULUM, small("rlpd", normalize_obs="true"), "trainer.total_steps=50 engine.mode=eager"
    with start_or_resume([f"resume={interrupted(44, *run)}"]) as (loop, _):
        loop.train()
    assert loop.trainer.policy.normalizer.moments[0].count == 200 + 50
    sample = loop.trainer.learner.sampler.sample
    stored = load("data.hdf5").rows[sample.indices[16:]]
    np.testing.assert_array_equal(sample.rows["obs"][16:], stored["obs"])
    np.testing.assert_allclose(sample.rows["action"][16:], stored["action"] / 2, atol=1e-6)


@pytest.mark.slow
def test_a_compiled_rebrac_reads_next_actions_in_its_native_loop():
    write_random_dataset(lambda: gym.make("Pendulum-v1", max_episode_steps=9))
    policy = small("rebrac", critic_penalty=10, n_step=2)
    run = PENDULUM, policy, "trainer.total_steps=400 trainer.step_per_log=200 engine.mode=compiled"
    assert_same_run(train(*run).path, train(*run, signal_at(999)).path)  # a hook keeps it in Python


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trainer.batch_size=33", "must be a multiple of 2"),
        ("policy.memory=gru trainer.batch_size=48", "must be a multiple of 32"),
        ("dataset=null", "needs dataset=FILE"),
    ],
)
def test_rlpd_refuses_a_batch_that_it_cannot_halve(words, message):
    write_random_dataset(lambda: gym.make("Pendulum-v1"), 20)
    with pytest.raises(UsageError, match=message):
        train(PENDULUM, small("rlpd"), words)
