"""The parts of the algorithms, against numbers worked out apart from them."""

import copy
import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from policy_parts import ONE, VECTOR, batch_of, make, set_output
from torch import nn

from runner.core.spaces.description import describe, rebuild
from runner.nets import Optimizer, Rate
from runner.nets.actions import ArrayMap
from runner.nets.distributions import Gaussian
from runner.nets.heads import ActionHead
from runner.nets.normalizers import Moments
from runner.nets.optimizers import RULES
from runner.policies import Agent, Noise
from runner.policies.losses import huber
from runner.policies.on_policy import Minibatch
from runner.policies.policy_gradient.ppo import clipped_objective


@pytest.mark.parametrize(
    ("double", "loss"), [("false", 0.5 * (1 - 6) ** 2), ("true", 0.5 * (1 - 3) ** 2)]
)
def test_dqn_s_loss(double, loss):
    policy = make("dqn", spaces.Discrete(2), f"policy.double={double} policy.huber=false")
    set_output(policy.q.layers[-1], [1.0, 2.0])
    set_output(policy.target.network.layers[-1], [10.0, 4.0])
    assert policy.update(batch_of(0, reward=1, discount=0.5), Noise(0))["q"] == loss


def test_a_masked_action_is_left_out_of_the_target():
    space = spaces.Dict(x=VECTOR, action_mask=spaces.MultiBinary(3))
    policy = make("dqn", spaces.Discrete(3), "policy.double=false", space)
    set_output(policy.target.network.layers[-1], [100.0, 1.0, 2.0])
    obs = {"x": torch.zeros(1, 1), "action_mask": torch.tensor([[0, 1, 1]])}
    assert policy.td_target(batch_of(1, reward=0, discount=0.5, obs=obs)) == 1.0


def test_huber_and_its_gradient():
    error = torch.tensor([-3, -0.5, 0, 2.0], requires_grad=True)
    assert huber(error).tolist() == [2.5, 0.125, 0, 1.5]
    assert torch.autograd.grad(huber(error).sum(), error)[0].tolist() == [-1, -0.5, 0, 1]


def test_sac_s_losses():
    policy = make("sac", spaces.Box(-1, 1, (1,)), "policy.initial_alpha=0.5 policy.critic_lr=0")
    set_output(policy.actor.layers[-1], [0.3, math.log(0.7)])
    set_output(policy.critics.layers[-1], [1.0, 2.0])
    set_output(policy.target_critics.network.layers[-1], [5.0, 3.0])
    twin = Noise(0)
    next_log_pi, log_pi = (
        -(z**2) / 2 - math.log(0.7 * math.sqrt(2 * math.pi) * (1 - math.tanh(0.3 + 0.7 * z) ** 2))
        for z in (twin.normal(1, 1).item(), twin.normal(1, 1).item())
    )
    target = 1 + 0.9 * (3 - 0.5 * next_log_pi)
    losses = policy.update(batch_of([0.0], reward=1, discount=0.9), Noise(0))
    assert losses["critic"].item() == pytest.approx(((1 - target) ** 2 + (2 - target) ** 2) / 2)
    assert losses["actor"].item() == pytest.approx(0.5 * log_pi - 1, rel=1e-5)
    assert -log_pi > -1  # more entropy than the target, so the temperature must fall
    assert policy.temperature() < 0.5
    assert policy.target_critics.network.layers[-1].bias.ravel().tolist() == pytest.approx(
        [4.98, 2.995]
    )


def test_ppo_s_dual_clip():
    ratio, advantage = torch.tensor([10.0, 10.0]), torch.tensor([-1.0, 1.0])
    clip = torch.tensor(0.2)
    assert clipped_objective(ratio, advantage, clip, torch.tensor(3.0)).tolist() == pytest.approx(
        [-3, 1.2]
    )
    assert clipped_objective(ratio, advantage, clip).tolist() == pytest.approx([-10, 1.2])


def minibatch():
    return Minibatch(
        torch.ones(1, 1), torch.tensor([1]), math.log(0.25) * ONE, 0 * ONE, 2 * ONE, 3 * ONE
    )


@pytest.mark.parametrize(("value_clip", "value_loss"), [("null", 4), ("0.5", 6.25)])
def test_ppo_s_losses(value_clip, value_loss):
    policy = make("ppo", spaces.Discrete(2), f"policy.value_clip={value_clip}")
    set_output(policy.actor_out, [0.0, 0.0])
    set_output(policy.critic_out, [1.0])
    losses = {name: loss.item() for name, loss in policy.update(minibatch(), Noise(0)).items()}
    expected = {
        "policy": -1.2 * 2,
        "value": value_loss,
        "entropy": math.log(2),
        "kl": 1 - math.log(2),
    }
    assert losses == pytest.approx(expected, rel=1e-5)


def test_a_shared_trunk_is_stepped_once_and_clipped_once():
    settings = "policy.shared_trunk=true policy.optimizer=sgd policy.lr=1 policy.max_grad_norm=0.1"
    policy = make("ppo", spaces.Discrete(2), settings)
    before = nn.utils.parameters_to_vector(policy.parameters())
    policy.update(minibatch(), Noise(0))
    moved = nn.utils.parameters_to_vector(policy.parameters()) - before
    assert moved.norm().item() == pytest.approx(0.1, rel=1e-4)
    with pytest.raises(ValueError, match="only one optimizer"):
        policy.optimize(policy.actor)


@pytest.mark.parametrize(
    ("name", "settings", "reference"),
    [
        ("adam", {"betas": (0.8, 0.9), "eps": 1e-3}, torch.optim.Adam),
        ("adam", {"weight_decay": 0.1}, torch.optim.AdamW),
        ("rmsprop", {"alpha": 0.9, "eps": 1e-3}, torch.optim.RMSprop),
        ("sgd", {"momentum": 0.9}, torch.optim.SGD),
    ],
)
def test_optimizers_match_torch_s(name, settings, reference):
    torch.manual_seed(0)
    ours = nn.Linear(3, 2)
    theirs = copy.deepcopy(ours)
    optimizer = Optimizer(
        ours.parameters(), lambda n: RULES[name](n, **settings), Rate(0.05), Rate(1)
    )
    other = reference(theirs.parameters(), lr=0.05, **settings)
    for x in torch.randn(20, 4, 3):
        optimizer.step(ours(x).square().sum())
        other.zero_grad()
        theirs(x).square().sum().backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), 1)
        other.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_gaussians_match_torch_s():
    torch.manual_seed(0)
    mean, log_std, other_mean, other_log_std, action = torch.randn(5, 4, 3)
    ours, normal = Gaussian(mean, log_std), torch.distributions.Normal
    theirs = normal(mean, log_std.exp())
    kl = torch.distributions.kl_divergence(theirs, normal(other_mean, other_log_std.exp()))
    torch.testing.assert_close(
        (ours.log_prob(action), ours.entropy(), ours.kl(Gaussian(other_mean, other_log_std))),
        (theirs.log_prob(action).sum(-1), theirs.entropy().sum(-1), kl.sum(-1)),
    )


def test_discrete_distributions():
    multi = ActionHead(spaces.MultiDiscrete([2, 3]))(torch.zeros(1, 5))
    assert multi.log_prob(torch.tensor([[1, 2]])).item() == pytest.approx(-1.7918, abs=1e-4)
    chances = torch.tensor([0.1, 0.2, 0.7])
    draws = ActionHead(spaces.Discrete(3))(chances.log().expand(20_000, 3)).sample(Noise(0))
    assert (draws.bincount() / 20_000).tolist() == pytest.approx(chances.tolist(), abs=0.01)


def test_actions_are_mapped_to_the_bounds_and_back():
    action_map = ArrayMap(spaces.Box(np.float32([0, -1, -np.inf]), np.float32([10, 3, np.inf])))
    mapped = action_map(torch.tensor([[0, 0, 0], [1.5, -0.5, 7]]))
    assert mapped.tolist() == [[5, 1, 0], [10, 0, 7]]
    assert action_map.inverse(mapped).tolist() == [[0, 0, 0], [1, -0.5, 7]]


def test_key_order_does_not_change_the_action():
    parts = {"a": VECTOR, "b": spaces.Discrete(3, start=1), "c": spaces.Tuple([VECTOR, VECTOR])}
    obs = {"a": [0.5], "b": 2, "c": ([1.0], [-1.0])}
    actions = [
        Agent(
            make("sac", spaces.Box(-1, 1, (2,)), "", spaces.Dict(list(order(parts.items()))))
        ).act(dict(order(obs.items())))
        for order in (list, reversed)
    ]
    assert actions[0].tolist() == actions[1].tolist()


def test_an_observation_of_the_wrong_shape_is_not_broadcast():
    agent = Agent(make("dqn", spaces.Discrete(2), "", spaces.Box(0, 1, (4,))))
    with pytest.raises(ValueError, match=r"shape \(1,\), not \(4,\)"):
        agent.act([0.5])


def test_the_learner_sees_standardised_observations():
    policy = make("ppo", spaces.Discrete(2))
    policy.normalizer.add(torch.tensor([[8.0], [12.0]]))
    assert policy.observe(torch.tensor([[14.0]])).item() == pytest.approx(2.0)


def test_moments_do_not_depend_on_how_rows_are_split():
    rows, moments = torch.randn(50, 2, dtype=torch.float64) * 3 + 1e4, Moments((2,))
    for part in rows.split([1, 30, 1, 18]):
        moments.add(part)
    torch.testing.assert_close(
        (moments.mean, moments.var), (rows.mean(0), rows.var(0, correction=0))
    )


def test_a_space_is_rebuilt_from_its_description():
    space = spaces.Dict(
        image=spaces.Box(0, 255, (4, 4, 3), np.uint8),
        box=spaces.Box(np.array([-np.inf, 0.1]), np.array([1, np.inf]), dtype=np.float64),
        rest=spaces.Tuple(
            [spaces.Discrete(3, start=-1), spaces.MultiBinary(2), spaces.MultiBinary([2, 3])]
        ),
        multi=spaces.MultiDiscrete([[2, 3]], start=[[1, 0]]),
    )
    assert rebuild(describe(space)) == space
