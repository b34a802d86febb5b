"""The actor-critic family's losses and options, against numbers worked out apart from them."""

import math
from collections import Counter

import numpy as np
import pytest
import torch
from gymnasium import spaces
from policy_parts import VECTOR, batch_of, make, numbers, plain_quantile_loss, set_output
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from runner import UsageError
from runner.policies import Noise

BOX = spaces.Box(-1, 1, (1,))
LINEAR = "policy.hidden_sizes=[] policy.critic_lr=0"  # Q = bias + weight · (observation, action)
BATCH = batch_of([0.25], reward=1, discount=0.9)


def test_ddpg_s_losses():
    policy = make("ddpg", BOX, f"{LINEAR} policy.tau=0.5 policy.optimizer=sgd policy.lr=0.1")
    set_output(policy.actor.layers[-1], [0.5])
    set_output(policy.target_actor.network.layers[-1], [-1.0])
    set_output(policy.critics.layers[-1], [1.0], weight=2.0)
    set_output(policy.target_critics.network.layers[-1], [3.0], weight=1.0)
    error = 1 + 0.9 * (3 + math.tanh(-1)) - (1 + 2 * 0.25)
    expected = {"critic": error**2 / 2, "td_error": error, "actor": -(1 + 2 * math.tanh(0.5))}
    assert numbers(policy.update(BATCH, Noise(0))) == pytest.approx(expected, rel=1e-5)
    stepped = 0.5 + 0.1 * 2 * (1 - math.tanh(0.5) ** 2)
    assert policy.target_actor(BATCH.obs).item() == pytest.approx((stepped - 1) / 2)
    assert policy.target_critics.network.layers[-1].bias.item() == 2


@pytest.mark.parametrize(("std", "output"), [(0.1, 0.0), (9, 0.0), (9, 2.0)])
def test_td3_s_losses(std, output):
    """Smoothing noise within its clip, cut by its clip, and cut by the action's bound."""
    policy = make("td3", BOX, f"{LINEAR} policy.target_noise={std}")
    set_output(policy.target_actor.network.layers[-1], [output])
    set_output(policy.critics.layers[-1], [2.0, 1.0])
    set_output(policy.target_critics.network.layers[-1], [5.0, 3.0], weight=1.0)
    draw = Noise(0).normal(1).item()
    assert draw > 0.1
    target = 1 + 0.9 * (3 + min(1, math.tanh(output) + min(0.5, std * draw)))
    (critics, every), (actor, delay) = policy.updates()
    loss = critics(BATCH, Noise(0))["critic"].item()
    assert loss == pytest.approx(((target - 2) ** 2 + (target - 1) ** 2) / 2, rel=1e-5)
    assert policy.target_critics.network.layers[-1].bias.ravel().tolist() == [5, 3]
    assert (actor(BATCH, Noise(0))["actor"], every, delay) == (-2, 1, 2)


@pytest.mark.parametrize(
    ("exploration", "std", "correlation"),
    [("gaussian", 0.1, 0), ("ou", 0.1 / math.sqrt(1 - 0.85**2), 0.85)],
)
def test_exploration_has_its_process_s_spread_and_memory(exploration, std, correlation):
    policy = make("ddpg", BOX, f"{LINEAR} policy.exploration={exploration}")
    set_output(policy.actor.layers[-1], [0.0])
    obs, state, noise = torch.zeros(5000, 1), torch.zeros(5000, policy.state_size), Noise(0)
    actions = []
    for _ in range(30):
        action, state = policy.act_from(state, obs, noise)
        actions.append(action.detach()[:, 0])
    assert actions[-1].std().item() == pytest.approx(std, rel=0.05)
    assert np.corrcoef(actions[-2:])[0, 1] == pytest.approx(correlation, abs=0.05)
    assert not policy.act_from(state, obs, None).action.any()


@pytest.mark.parametrize("conditioned", [True, False])
def test_sigma_is_learned_and_depends_on_the_state_or_not(conditioned):
    policy = make("sac", BOX, f"policy.conditioned_sigma={conditioned} policy.hidden_sizes=[8]")
    obs = torch.tensor([[0.0], [1.0]])
    before = policy.pi(obs).entropy().tolist()
    policy.update(BATCH, Noise(0))
    after = policy.pi(obs).entropy().tolist()
    assert after[0] != before[0]
    assert (after[0] != after[1]) == conditioned


def test_sac_s_actor_follows_the_gradient_that_torch_s_own_distributions_give():
    settings = "policy.hidden_sizes=[8] policy.alpha=0.2 policy.optimizer=sgd policy.lr=1"
    policy = make("sac", spaces.Box(-1, 1, (3,)), settings)
    obs, weights = torch.linspace(-3, 3, 32)[:, None], list(policy.actor.parameters())
    mean, log_std = policy.actor(obs).chunk(2, -1)
    pi = TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform(cache_size=1))
    torch.manual_seed(0)
    action = pi.rsample()
    first, second = policy.q(policy.critics, obs, action)
    assert 0 < (first < second).sum() < len(obs)
    loss = (0.2 * pi.log_prob(action).sum(-1) - torch.minimum(first, second)).mean()
    slopes = torch.autograd.grad(loss, weights)
    expected = [weight - slope for weight, slope in zip(weights, slopes, strict=True)]
    policy.update_actor(BATCH._replace(obs=obs), Noise(0))
    torch.testing.assert_close(weights, expected)


@pytest.mark.parametrize("masked", [False, True])
def test_discrete_sac_s_losses(masked):
    """With a mask, a third action that every network prefers must count for nothing."""
    n, obs, space = 2, torch.zeros(1, 1), VECTOR
    if masked:
        n, obs = 3, {"x": obs, "action_mask": torch.tensor([[1, 1, 0]])}
        space = spaces.Dict(x=VECTOR, action_mask=spaces.MultiBinary(3))
    policy = make("sac", spaces.Discrete(n), f"{LINEAR} policy.initial_alpha=0.5", space)
    set_output(policy.actor.layers[-1], np.log([0.25, 0.75, 9][:n]))
    set_output(policy.critics.layers[-1], [[1.0, 4, 99][:n], [2.0, 3, 99][:n]])
    set_output(policy.target_critics.network.layers[-1], [[8.0, 2, 99][:n], [4.0, 6, 99][:n]])
    entropy = -0.25 * math.log(0.25) - 0.75 * math.log(0.75)
    target = 1 + 0.9 * (0.25 * 4 + 0.75 * 2 + 0.5 * entropy)
    expected = {
        "critic": ((4 - target) ** 2 + (3 - target) ** 2) / 2,
        "td_error": 0.5,
        "actor": -(0.25 * 1 + 0.75 * 3 + 0.5 * entropy),
        "entropy": entropy,
        "alpha": 0.5,
    }
    losses = policy.update(batch_of(1, reward=1, discount=0.9, obs=obs), Noise(0))
    assert numbers(losses) == pytest.approx(expected, rel=1e-5)
    assert policy.entropy_goal(obs).item() == pytest.approx(0.5 * math.log(2))
    assert policy.temperature() < 0.5


def log_density(noise):
    """Of tanh of the next draw from a standard normal."""
    z = noise.normal(1, 1).item()
    return -(z**2) / 2 - math.log(math.sqrt(2 * math.pi) * (1 - math.tanh(z) ** 2))


def test_tqc_s_losses():
    settings = "policy.alpha=0.5 policy.num_quantiles=2 policy.dropped_quantiles=1"
    policy = make("tqc", BOX, f"{LINEAR} {settings}")
    set_output(policy.actor.layers[-1], [0.0, 0.0])
    set_output(policy.critics.layers[-1], [[1.0, 2], [3, 6]])
    # The quantiles are pooled before they are cut, so both that are kept are the second critic's.
    set_output(policy.target_critics.network.layers[-1], [[5.0, 9], [4, 2]])
    twin = Noise(0)
    next_log_pi, log_pi = log_density(twin), log_density(twin)
    targets = [1 + 0.9 * (atom - 0.5 * next_log_pi) for atom in (2, 4)]
    critic = sum(plain_quantile_loss(q, [0.25, 0.75], targets) for q in ([1, 2], [3, 6])) / 4
    losses = numbers(policy.update(BATCH, Noise(0)))
    assert (losses["critic"], losses["actor"]) == pytest.approx(
        (critic, 0.5 * log_pi - 3), rel=1e-5
    )


def test_redq_s_target_is_the_least_of_a_random_pair_and_its_actor_follows_the_mean():
    policy = make("redq", BOX, f"{LINEAR} policy.alpha=0.5 policy.num_critics=4")
    set_output(policy.actor.layers[-1], [0.0, 0.0])
    set_output(policy.critics.layers[-1], [1.0, 2, 3, 10])
    set_output(policy.target_critics.network.layers[-1], [3.0, 1, 4, 2])
    least = Counter()
    for seed in range(600):
        target = policy.td_target(BATCH, Noise(seed)).item()
        least[round((target - 1) / 0.9 + 0.5 * log_density(Noise(seed)), 2)] += 1 / 600
    # Of the six pairs, three hold the lowest critic, two the next, and one the third.
    assert least == pytest.approx({1: 3 / 6, 2: 2 / 6, 3: 1 / 6}, abs=0.06)
    loss = policy.update_actor(BATCH, Noise(0))["actor"].item()
    assert loss == pytest.approx(0.5 * log_density(Noise(0)) - 4)


@pytest.mark.parametrize(
    ("name", "space", "setting", "cure"),
    [
        ("redq", BOX, "subset_size=11", "at most num_critics=10"),
        ("tqc", BOX, "dropped_quantiles=25", "below num_quantiles=25"),
        ("sac", spaces.Discrete(2), "target_entropy=-1", "from 0 to 0.693"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(name, space, setting, cure):
    with pytest.raises(UsageError, match=cure):
        make(name, space, f"policy.{setting}")
