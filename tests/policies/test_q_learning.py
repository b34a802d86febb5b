"""The Q-learning family's losses and options, against numbers worked out apart from them."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from policy_parts import VECTOR, batch_of, make, plain_quantile_loss, set_output

from runner import UsageError
from runner.nets.noisy import NoisyLinear, perturbed
from runner.policies import Noise
from runner.policies.losses import project, quantile_loss

TWO = spaces.Discrete(2)
FAMILY = ["dqn", "c51", "qrdqn", "iqn", "fqf"]


@pytest.mark.parametrize(
    ("returns", "expected"),
    [
        ([0.5, 1.0, 1.25], [0.1, 0.1 + 0.3 + 0.375, 0.125]),  # between atoms, and on one
        ([-7.0, 2.0, 9.0], [0.2, 0, 0.8]),  # beyond each end, and on the last
        ([1.0, 1.0, 1.0], [0, 1, 0]),  # a terminal step
    ],
)
def test_c51_s_projection(returns, expected):
    chances, support = torch.tensor([[0.2, 0.3, 0.5]]), torch.tensor([0.0, 1, 2])
    assert project(torch.tensor([returns]), chances, support)[0].tolist() == pytest.approx(expected)


@given(st.integers(0, 1000), st.integers(2, 60))
def test_the_projection_is_equation_7_of_the_paper(seed, atoms):
    rng = np.random.default_rng(seed)
    support, chances = np.linspace(-3, 7, atoms), rng.dirichlet(np.ones(atoms))
    returns = rng.choice([0, rng.normal(0, 4)]) + rng.choice([1, 0.9, 0]) * support
    distance = np.abs(returns.clip(-3, 7) - support[:, None]) / (support[1] - support[0])
    ours = project(*(torch.tensor(x).float() for x in (returns[None], chances[None], support)))
    assert ours[0].tolist() == pytest.approx((1 - distance).clip(0, 1) @ chances, abs=2e-5)


@pytest.mark.parametrize(("double", "target"), [("false", [0, 0.6, 0.4]), ("true", [0, 0.9, 0.1])])
def test_c51_s_loss(double, target):
    settings = f"policy.num_atoms=3 policy.v_min=0 policy.v_max=2 policy.double={double}"
    policy = make("c51", TWO, settings)
    set_output(policy.q.layers[-1], np.log([[0.1, 0.2, 0.7], [0.5, 0.25, 0.25]]))
    set_output(policy.target.network.layers[-1], np.log([[0.85, 0.1, 0.05], [0.5, 0.2, 0.3]]))
    # The atoms move to 1, 1.5 and 2. The online network prefers action 0, and the target action 1.
    kl = sum(m * math.log(m / 0.25) for m in target[1:])
    losses = policy.update(batch_of(1, reward=1, discount=0.5), Noise(0))
    assert (losses["q"].item(), losses["td_error"].item()) == pytest.approx((kl, kl), rel=1e-5)


def test_the_quantile_loss():
    quantiles, fractions, samples = torch.tensor([[0, 1], [0.25, 0.75], [0.5, 3]])
    smooth = (0.25 * 0.125 + 0.25 * 2.5 + 0.25 * 0.125 + 0.75 * 1.5) / 2
    sharp = (0.25 * 0.5 + 0.25 * 3 + 0.25 * 0.5 + 0.75 * 2) / 2
    assert quantile_loss(quantiles, fractions, samples, smooth=True) == smooth
    assert quantile_loss(quantiles, fractions, samples, smooth=False) == sharp


@pytest.mark.parametrize(
    ("double", "huber", "targets"), [("false", True, [2, 5]), ("true", False, [0.5, 1.5])]
)
def test_qrdqn_s_loss(double, huber, targets):
    policy = make(
        "qrdqn", TWO, f"policy.num_quantiles=2 policy.double={double} policy.huber={huber}"
    )
    set_output(policy.q.layers[-1], [[5.0, 6], [1, 2.5]])
    set_output(policy.target.network.layers[-1], [[-1.0, 1], [2, 8]])
    loss = policy.update(batch_of(1, reward=1, discount=0.5), Noise(0))["q"]
    assert loss.item() == pytest.approx(plain_quantile_loss([1, 2.5], [0.25, 0.75], targets, huber))


def implicit(name, settings):
    """At observation 1, action 1 has the quantiles `z`, or 2 z in the target; action 0 has 0."""
    settings += " policy.hidden_sizes=[] policy.num_cosines=2 policy.optimizer=sgd"
    policy = make(name, TWO, settings)
    for network, scale in (policy.q, 1.0), (policy.target.network, 2.0):
        set_output(network.embedding, [0.0], weight=[[2.0, -1.0]])
        set_output(network.head[-1], [0.0, 0.0], weight=[[0], [scale]])
    return policy, batch_of(1, reward=1, discount=0.25, obs=torch.ones(1, 1))


def z(fraction):
    return 2 - math.cos(math.pi * fraction)


def test_iqn_s_loss():
    policy, batch = implicit("iqn", "policy.num_quantiles=3 policy.num_target_quantiles=2")
    assert policy.q_values(batch.obs)[0].tolist() == pytest.approx([0, 2])
    draws = Noise(0).uniform(5).tolist()
    targets = [1 + 0.25 * 2 * z(fraction) for fraction in draws[3:]]
    expected = plain_quantile_loss(map(z, draws[:3]), draws[:3], targets)
    assert policy.update(batch, Noise(0))["q"].item() == pytest.approx(expected, rel=1e-5)


def test_fqf_s_losses():
    settings = "policy.num_quantiles=2 policy.fraction_lr=1 policy.fraction_entropy_coef=0.1"
    policy, batch = implicit("fqf", settings)
    set_output(policy.proposal, np.log([0.2, 0.8]))
    assert policy.q_values(batch.obs)[0, 1].item() == pytest.approx(0.2 * z(0.1) + 0.8 * z(0.6))
    targets = [1 + 0.25 * 2 * z(0.1), 1 + 0.25 * 2 * z(0.6)]
    expected = plain_quantile_loss([z(0.1), z(0.6)], [0.1, 0.6], targets)
    assert policy.update(batch, Noise(0))["q"].item() == pytest.approx(expected, rel=1e-5)

    def objective(logit):
        """The 1-Wasserstein error of the staircase, by integration, less the entropy bonus."""
        edge, grid = 1 / (1 + 0.8 / math.exp(logit)), (np.arange(200_000) + 0.5) / 200_000
        stairs = np.where(grid < edge, z(edge / 2), z((1 + edge) / 2))
        entropy = -edge * math.log(edge) - (1 - edge) * math.log(1 - edge)
        return np.abs(2 - np.cos(np.pi * grid) - stairs).mean() - 0.1 * entropy

    slope = (objective(math.log(0.2) + 0.02) - objective(math.log(0.2) - 0.02)) / 0.04
    assert math.log(0.2) - policy.proposal.bias[0].item() == pytest.approx(slope, rel=1e-2)


def test_dueling_streams_are_joined_for_each_quantile():
    policy = make("qrdqn", TWO, "policy.dueling=true policy.num_quantiles=2")
    set_output(policy.q.layers[-1].value[-1], [10.0, 20])
    set_output(policy.q.layers[-1].advantage[-1], [[1.0, 2], [3, 8]])
    assert policy.quantiles(policy.q, torch.zeros(1, 1)).tolist() == [[[9, 17], [11, 23]]]


def test_a_noisy_layer_draws_factorised_noise():
    layer = NoisyLinear(4, 1, std=0.5)
    set_output(layer, [3.0], weight=1.0)
    x = [1.0, 2, 3, 4]
    *before, after = (math.copysign(abs(e) ** 0.5, e) for e in Noise(0).normal(5).tolist())
    with perturbed([layer], Noise(0)):
        noisy = layer(torch.tensor(x)).item()
    assert noisy == pytest.approx(13 + 0.5 / 2 * after * (np.dot(before, x) + 1))
    assert layer(torch.tensor(x)).item() == 13


@pytest.mark.parametrize("name", FAMILY)
def test_noisy_layers_explore_and_learn_but_leave_tests_alone(name):
    settings = "policy.noisy=true policy.dueling=true policy.epsilon=0 policy.noisy_std=2"
    policy = make(name, spaces.Discrete(5), f"{settings} policy.hidden_sizes=[16,16]")
    obs, noise = torch.ones(1, 1), Noise(0)
    pairs = [[policy.act(obs, n).action.item() for n in (noise, None)] for _ in range(20)]
    explored, tested = map(set, zip(*pairs, strict=True))
    assert len(explored) > len(tested) == 1
    stds = [p for key, p in policy.q.named_parameters() if key.endswith("weight_std")]
    before = [std.clone() for std in stds]
    policy.update(batch_of(1, reward=1, discount=0.5, obs=obs), noise)
    assert [torch.equal(*pair) for pair in zip(stds, before, strict=True)] == [False] * 5


@pytest.mark.parametrize("double", [True, False])
@pytest.mark.parametrize("name", FAMILY)
def test_a_masked_action_s_value_does_not_reach_the_loss(name, double):
    space = spaces.Dict(x=VECTOR, action_mask=spaces.MultiBinary(2))

    def loss(mask, lure):
        policy = make(name, TWO, f"policy.double={double} policy.hidden_sizes=[8,8]", space)
        for network in policy.q, policy.target.network:
            last = (network.head if name in ("iqn", "fqf") else network.layers)[-1]
            last.bias.data.view(2, -1)[0, -1] += lure
        obs = {"x": torch.ones(1, 1), "action_mask": torch.tensor([mask])}
        return policy.update(batch_of(1, reward=0, discount=0.5, obs=obs), Noise(0))["q"].item()

    assert loss([0, 1], lure=50) == loss([0, 1], lure=-50)
    assert loss([1, 1], lure=50) != loss([1, 1], lure=-50)


@pytest.mark.parametrize(("tau", "expected"), [(1, [8, 4]), (0.25, [2, 1])])
def test_hard_and_soft_targets(tau, expected):
    policy = make("dqn", TWO, f"policy.tau={tau}")
    set_output(policy.q.layers[-1], [8.0, 4])
    set_output(policy.target.network.layers[-1], [0.0, 0])
    policy.update_target(None, Noise(0))
    assert policy.target(torch.zeros(1, 1))[0].tolist() == expected


def test_an_option_that_a_subclass_s_network_would_ignore_is_refused():
    policy = make("dqn", TWO, "policy.dueling=true")
    with pytest.raises(ValueError, match="q_network"):
        policy.use_network(policy.network(2))


def test_an_empty_support_is_refused():
    with pytest.raises(UsageError, match="v_min=5 must be below v_max=5"):
        make("c51", TWO, "policy.v_min=5 policy.v_max=5")
