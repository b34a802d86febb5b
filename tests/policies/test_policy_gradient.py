"""The policy-gradient family's steps and options, against numbers worked out apart from them."""

import copy
import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import SMALL, curve, train
from hypothesis import given
from hypothesis import strategies as st
from policy_parts import ONE, make, numbers, set_output
from torch.distributions import Categorical, Normal, kl_divergence

from runner import UsageError
from runner.policies import Agent, Minibatch, Noise
from runner.policies.policy_gradient.npg import conjugate_gradient

TWO, BOX = spaces.Discrete(2), spaces.Box(-1, 1, (2,))


class Rollout:
    """Rewards 1, 2, 4, 8 and 16. The second step terminates, and the fourth and fifth are cut."""

    def __init__(self, policy, batch=None, passes=1):
        self.policy, self.batch, self.passes = policy, batch, passes
        self.rows = np.rec.fromarrays(
            [[1.0, 2, 4, 8, 16], [0, 1, 0, 0, 0], [0, 0, 0, 1, 1]],
            names="reward,terminated,truncated",
        )
        self.estimates = np.zeros(5, [(name, float) for name in Minibatch._fields[2:]])
        self.results, self.assessments = {}, 0

    def assess(self):
        self.assessments += 1
        obs = torch.zeros(5, 1)
        parts = self.policy.assess(obs, torch.zeros(5, dtype=torch.int64), obs)
        return np.rec.fromarrays(
            [p.detach().numpy() for p in parts], names="log_prob,value,next_value"
        )

    def minibatches(self):
        return [] if self.batch is None else [None]

    def run(self, update):
        self.results |= numbers(update(self.batch, Noise(0)))


@pytest.mark.parametrize(
    ("name", "setting", "advantages"),
    [
        # With every value 2 and gamma 0.5, the one-step errors are 0, 0, 3, 7 and 15.
        ("a2c", "gae_lambda=0", [0, 0, 3, 7, 15]),
        ("a2c", "gae_lambda=0.5", [0, 0, 3 + 7 / 4, 7, 15]),
        ("reinforce", "baseline=true", [2 - 2, 2 - 2, 4 + 4 + 0.5 - 2, 8 + 1 - 2, 16 + 1 - 2]),
        ("reinforce", "baseline=false", [2, 2, 8, 8, 16]),
    ],
)
def test_advantages(name, setting, advantages):
    policy = make(name, TWO, f"policy.gamma=0.5 policy.normalize_value=false policy.{setting}")
    set_output(policy.critic_out, [2.0])
    policy.learn(rollout := Rollout(policy))
    assert rollout.estimates["advantage"].tolist() == advantages


def test_a_normalised_critic_works_in_units_of_the_returns_deviation():
    policy = make("a2c", TWO, "policy.gamma=0.5 policy.gae_lambda=0")
    policy.returns.add(torch.tensor([-4.0, 4.0]))
    set_output(policy.critic_out, [0.5])
    policy.learn(rollout := Rollout(policy))
    assert rollout.estimates["advantage"] == pytest.approx([0, 0, 3, 7, 15])
    assert rollout.estimates["target"] == pytest.approx(np.array([2, 2, 5, 9, 17]) / 4)


def test_the_critic_s_unit_does_not_feed_on_the_critic_s_own_predictions():
    policy = make("a2c", TWO, "policy.gae_lambda=0")
    set_output(policy.critic_out, [5.0])
    for _ in range(30):  # with no gradient step, so that only the unit moves
        policy.learn(Rollout(policy))
    assert policy.returns.std() > 5
    assert (policy.returns.std() * policy.critic_out.bias).item() == pytest.approx(5, rel=0.01)


@pytest.mark.parametrize(("recompute", "assessments"), [(True, 3), (False, 1)])
def test_advantages_are_recomputed_before_each_pass_or_not(recompute, assessments):
    policy = make("ppo", TWO, f"policy.recompute_advantage={recompute}")
    policy.learn(rollout := Rollout(policy, passes=3))
    assert rollout.assessments == assessments


def two_rows(log_probs=(0.25, 0.75)):
    advantage, target = torch.tensor([[3.0, -1], [3, 0]])
    logs = torch.tensor(log_probs).log()
    return Minibatch(torch.zeros(2, 1), torch.tensor([0, 1]), logs, 0 * target, advantage, target)


@pytest.mark.parametrize(
    ("name", "normalise", "weights"),
    [("a2c", False, [3, -1]), ("reinforce", True, [0.5**0.5, -(0.5**0.5)])],
)
def test_a2c_s_and_reinforce_s_losses(name, normalise, weights):
    settings = "policy.optimizer=sgd policy.lr=1 policy.max_grad_norm=null policy.entropy_coef=0.1"
    policy = make(name, TWO, f"{settings} policy.normalize_advantage={normalise}")
    set_output(policy.actor_out, np.log([0.25, 0.75]))
    set_output(policy.critic_out, [1.0])
    expected = {
        "policy": -np.dot(weights, np.log([0.25, 0.75])) / 2,
        "value": (2**2 + 1**2) / 2,
        "entropy": -np.dot([0.25, 0.75], np.log([0.25, 0.75])),
    }
    assert numbers(policy.update(two_rows(), Noise(0))) == pytest.approx(expected, rel=1e-5)
    ascent = np.dot(weights, [0.75, -0.25]) / 2 + 0.1 * 0.25 * 0.75 * math.log(3)
    assert policy.actor_out.bias[0].item() == pytest.approx(math.log(0.25) + ascent, abs=1e-5)
    assert policy.critic_out.bias.item() == pytest.approx(1 + 0.5 * (2 - 1))


@given(st.integers(0, 1000), st.integers(1, 8))
def test_conjugate_gradients_solve_a_system_in_as_many_steps_as_its_size(seed, size):
    rng = np.random.default_rng(seed)
    root, b = rng.normal(size=(size, size)), rng.normal(size=size)
    matrix = root @ root.T + np.eye(size)
    for iterations in size, 50:  # further steps must do no harm
        x = conjugate_gradient(torch.tensor(matrix).mv, torch.tensor(b), iterations)
        assert x.numpy() == pytest.approx(np.linalg.solve(matrix, b), abs=1e-5)


def test_conjugate_gradients_first_step_and_a_gradient_of_zero():
    product = torch.tensor([[4.0, 1], [1, 3]]).mv
    assert conjugate_gradient(product, torch.tensor([1.0, 2]), 1).tolist() == [0.25, 0.5]
    assert conjugate_gradient(product, torch.zeros(2), 3).tolist() == [0, 0]


def test_npg_s_step():
    settings = "policy.hidden_sizes=[] policy.normalize_advantage=false policy.damping=0.125"
    policy = make("npg", TWO, settings)
    set_output(policy.actor_out, np.log([0.25, 0.75]))
    set_output(policy.critic_out, [1.0])
    # The gradient is 1.25 (1, -1), an eigenvector of the Fisher matrix with 2 * 0.25 * 0.75.
    step = 0.1 * 1.25 / (0.375 + 0.125)
    policy.update(two_rows(), Noise(0))
    assert policy.actor_out.bias.tolist() == pytest.approx(
        np.log([0.25, 0.75]) + np.array([step, -step])
    )
    assert policy.update_critic(two_rows(), Noise(0))["value"] == 2.5


def trpo_step(space, seed, settings):
    """The policy's own report; and the step's KL and gain, by torch's distributions."""
    policy = make("trpo", space, f"policy.hidden_sizes=[8] policy.critic_steps=1 {settings}")
    old, noise = copy.deepcopy(policy), Noise(seed)
    obs, advantage = noise.normal(64, 1), noise.normal(64)
    advantage = (advantage - advantage.mean()) / advantage.std()
    with torch.no_grad():
        action = old.pi(obs).sample(noise)
        batch = Minibatch(obs, action, old.pi(obs).log_prob(action), ONE, advantage, advantage)
    policy.learn_pass(rollout := Rollout(policy, batch))

    def theirs(of):
        outputs = of.actor_out(of.actor(obs))
        return (
            Categorical(logits=outputs) if space == TWO else Normal(outputs, of.head.log_std.exp())
        )

    kl = kl_divergence(theirs(old), theirs(policy)).sum().item() / 64
    log_ratio = (theirs(policy).log_prob(action) - theirs(old).log_prob(action)).reshape(64, -1)
    return rollout.results, kl, ((log_ratio.sum(1).exp() - 1) * advantage).mean().item()


@pytest.mark.parametrize("space", [TWO, BOX])
def test_trpo_s_step_gains_and_keeps_to_its_kl_bound(space):
    shares = set()
    for seed in range(6):
        for bound in 0.001, 0.01, 0.3:
            report, kl, gain = trpo_step(space, seed, f"policy.max_kl={bound} policy.damping=0.001")
            assert 0.1 * bound < kl <= bound
            assert gain > 0
            assert (report["kl"], report["gain"]) == pytest.approx((kl, gain), abs=1e-5)
            shares.add(report["step_share"])
    assert min(shares) < max(shares) == 1  # some steps needed the line search, and some did not


def test_trpo_stays_where_it_is_if_no_step_is_good():
    report, kl, gain = trpo_step(BOX, 0, "policy.max_kl=1e4 policy.max_backtracks=1")
    assert (report["step_share"], kl, gain) == (0, 0, 0)


def test_trpo_learns_through_an_encoder_with_dropout():
    result = train(
        f"env=CartPole-v1 policy=trpo {SMALL} +policy.encoder._target_=toys.DropoutEncoder",
        "trainer.total_steps=400 trainer.step_per_collect=100 trainer.episode_per_test=0",
    )
    kls = [kl for _, kl in curve(result.path, "loss/kl")]
    assert len(kls) == 4
    assert 0.001 < min(kls) <= max(kls) <= 0.01


def test_the_kl_stop_ends_a_rollout_s_passes():
    run = f"env=CartPole-v1 policy=ppo {SMALL} trainer.total_steps=128 trainer.episode_per_test=0"
    # The first minibatch meets the policy that collected it, so only the second can be too far.
    assert train(run, "policy.lr=0.01 policy.target_kl=1e-6").gradient_steps == 2
    assert train(run, "policy.lr=0.01 policy.target_kl=100").gradient_steps == 20


@pytest.mark.parametrize(("bound", "expected"), [("clip", [0.5, 1]), ("tanh", np.tanh([0.5, 2]))])
def test_actions_are_bounded_by_clipping_or_by_tanh(bound, expected):
    policy = make("ppo", BOX, f"policy.action_bound={bound}")
    set_output(policy.actor_out, [0.5, 2.0])
    assert Agent(policy).act([0.0]) == pytest.approx(expected)


@pytest.mark.slow
def test_tests_that_sample_are_repeatable_and_leave_training_alone():
    run = (
        f"env=toys:Bandit policy=a2c {SMALL} trainer.total_steps=80 trainer.step_per_epoch=40",
        "collector.num_envs=1 trainer.episode_per_test=40",
    )
    greedy, first, second = (
        train(*run, f"policy.deterministic_test={value}") for value in (True, False, False)
    )
    assert first.test_returns == second.test_returns != greedy.test_returns
    assert curve(first.path, "loss/policy") == curve(greedy.path, "loss/policy")


@pytest.mark.parametrize(
    ("name", "setting", "cure"),
    [("trpo", "shared_trunk=true", "must be false"), ("reinforce", "gae_lambda=0.9", "policy=a2c")],
)
def test_settings_that_would_make_it_another_algorithm_are_refused(name, setting, cure):
    with pytest.raises(UsageError, match=cure):
        make(name, TWO, f"policy.{setting}")
