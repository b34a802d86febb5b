"""Posterior sampling, and the chain that it is shown on."""

import itertools
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import curve
from hypothesis import given
from hypothesis import strategies as st
from policy_parts import make

import runner
from runner.core.spaces.records import row_type
from runner.envs.chain import Chain
from runner.policies.psrl import solve

TWO = spaces.Discrete(2)


def test_the_chain_s_moves_rewards_slips_and_length():
    sure = Chain(slip=0)
    steps = [sure.step(action)[:2] for action in (0, 0, 0, 0, 0, 0, 1, 1)]
    assert steps == [(1, 0), (2, 0), (3, 0), (4, 0), (4, 10), (4, 10), (0, 2), (0, 2)]
    env = gym.make("runner/Chain-v0")
    env.reset(seed=0)
    _, rewards, _, truncated, _ = zip(*(env.step(0) for _ in range(1000)), strict=True)
    assert rewards.count(2) == pytest.approx(200, abs=40)
    assert truncated.index(True) == 999


@given(st.integers(0, 1000))
def test_policy_iteration_agrees_with_value_iteration(seed):
    rng = np.random.default_rng(seed)
    chances, rewards = rng.dirichlet(np.full(5, 0.3), (4, 3))[..., :4], rng.normal(size=(4, 3))
    allowed = rng.permuted(np.tile([True, True, False], (4, 1)), axis=1)
    q = np.zeros((4, 3))
    for _ in range(100):
        q = rewards + 0.8 * chances @ np.where(allowed, q, -np.inf).max(1)
    assert solve(chances, rewards, allowed, 0.8) == pytest.approx(q, abs=1e-7)


def test_the_posterior_s_mean_and_spread():
    space = spaces.Discrete(1)
    settings = "policy.transition_prior=2 policy.reward_prior_mean=2 policy.reward_prior_std=3"
    policy, bandit = (make("psrl", TWO, f"{settings} policy.gamma={g}", space) for g in (0.5, 0))
    rows = np.zeros(3, row_type(space, TWO))
    rows["reward"], rows["terminated"], rows["truncated"] = [1, 2, 7], [0, 0, 1], [0, 1, 0]
    rollout = SimpleNamespace(rows=rows, rng=np.random.default_rng(0))
    policy.learn(rollout)
    # Action 0 pays (2 + 10) / 4, and goes on with the chance (2 + 1) / 5. Action 1 is untried.
    value = 3 / (1 - 0.5 * 0.6)
    assert policy.mean_q[0].tolist() == pytest.approx([value, 2 + 0.5 * 0.5 * value])
    draws = []
    for _ in range(400):
        bandit.visits.zero_(), bandit.reward_sums.zero_()
        bandit.learn(rollout)
        draws.append(bandit.drawn_q[0].tolist())
    assert np.mean(draws, 0) == pytest.approx([3, 2], abs=0.4)
    assert np.std(draws, 0) == pytest.approx([3 / 2, 3], rel=0.15)


def test_each_observation_is_a_state_of_its_own():
    parts = [spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 2], start=[5, 0])]
    policy = make("psrl", TWO, "", spaces.Tuple([*parts, spaces.MultiBinary(1)]))
    values = torch.tensor(list(itertools.product([-1, 0, 1], [5, 6], [0, 1], [0, 1])))
    states = policy.state({"0": values[:, 0], "1": values[:, 1:3], "2": values[:, 3:]})
    assert sorted(states.tolist()) == list(range(24))


def test_a_masked_action_is_left_out_of_the_plan():
    space = spaces.Dict(x=spaces.Discrete(1), action_mask=spaces.MultiBinary(2))
    policy = make("psrl", TWO, "policy.gamma=0.5 policy.reward_prior_mean=8", space)
    rows = np.zeros(3, row_type(space, TWO))
    rows["obs"]["action_mask"] = [1, 0]
    policy.learn(SimpleNamespace(rows=rows, rng=np.random.default_rng(0)))
    assert policy.mean_q[0, 0].item() == pytest.approx(8 / 4 / (1 - 0.5 * 3.5 / 4))


def test_a_model_larger_than_memory_is_refused():
    with pytest.raises(runner.UsageError, match=r"1,000,000,000 states.*policy=dqn"):
        make("psrl", TWO, "", spaces.MultiDiscrete([1000] * 3))


class StartsWrong:
    """One random start in 32 is the answer already."""

    def before_test(self, run):
        if run.env_step == 0:
            run.policy.mean_q[:, 1] = run.policy.drawn_q[:, 1] = 100


@pytest.mark.slow
def test_it_learns_to_go_to_the_chain_s_end():
    run = "env=runner/Chain-v0 policy=psrl tracker=[] trainer.episode_per_test=1"
    result = runner.run([*run.split(), "+callbacks.start._target_=test_psrl.StartsWrong"])
    assert curve(result.path, "test/return")[0][1] < 2000
    assert list(map(runner.load(result.path, "last").act, range(5))) == [0] * 5
