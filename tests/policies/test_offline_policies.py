"""The offline algorithms' losses, against numbers worked out on paper."""

import math

import pytest
import torch
from gymnasium import spaces
from policy_parts import VECTOR, batch_of, make, numbers, set_output

from runner.policies import Batch, Noise

BOX, THREE = spaces.Box(-1, 1, (1,)), spaces.Discrete(3)
MASKED = spaces.Dict(x=VECTOR, action_mask=spaces.MultiBinary(3))
FIRST_FORBIDDEN = {"x": torch.zeros(1, 1), "action_mask": torch.tensor([[0, 1, 1]])}
HALF_LOG_TWO_PI = 0.918939


def linear(name, action_space, overrides="", observation_space=VECTOR):
    """Without hidden layers, and with weights that no step moves."""
    frozen = "policy.hidden_sizes=[] policy.lr=0 policy.critic_lr=0 policy.tau=0"
    return make(name, action_space, f"{frozen} {overrides}", observation_space)


def give(network, values, slope=0.0):
    """Its outputs become `values` plus `slope` times the sum of its inputs."""
    set_output(getattr(network, "network", network).layers[-1], values, slope)


class Given:
    """Noise that repeats the given draws, first dimension first."""

    def __init__(self, normal=(0.0,), uniform=(0.5,)):
        self.draws = {"normal": normal, "uniform": uniform}

    def __getattr__(self, kind):
        def draw(*shape):
            column = torch.tensor(self.draws[kind]).repeat(shape[0])[: shape[0]]
            return column.reshape(-1, *[1] * (len(shape) - 1)).expand(shape)

        return draw


def losses_of(policy, action, noise=None, obs=None):
    """For one row with a reward of 1 and a discount of 0.5."""
    losses = policy.update(batch_of(action, 1, 0.5, obs), noise or Given())
    return numbers(losses)


def near(**expected):
    return pytest.approx(expected, rel=1e-5, abs=1e-6)


def test_bc_on_a_box():
    policy = make("bc", BOX, "policy.hidden_sizes=[]")
    give(policy.actor, [0.25])
    assert losses_of(policy, [-0.25]) == near(actor=0.25)


def test_bc_on_masked_actions():
    policy = make("bc", THREE, "policy.hidden_sizes=[]", MASKED)
    give(policy.actor, [9.0, math.log(3), 0.0])
    assert losses_of(policy, 2, obs=FIRST_FORBIDDEN) == near(actor=math.log(4))


@pytest.mark.parametrize(
    ("v", "value", "critic", "td_error", "weight"),
    [
        (1.0, 0.7 * 2**2, (0.5**2 + 1.5**2) / 2, 1.0, math.e),  # advantage 2, target 1.5
        (4.0, 0.3 * 1**2, (1**2 + 3**2) / 2, 2.0, math.exp(-0.5)),  # advantage -1, target 3
        (-9.0, 0.7 * 12**2, (5.5**2 + 3.5**2) / 2, 4.5, 100),  # e to the 6 is clipped
    ],
)
def test_iql(v, value, critic, td_error, weight):
    policy = linear("iql", BOX, "policy.inverse_temperature=0.5")
    give(policy.target_critics, [5.0, 3.0])
    give(policy.critics, [2.0, 0.0])
    give(policy.value, [v])
    give(policy.actor, [math.atanh(0.25)])
    actor = weight * (0.5 * 0.5**2 + HALF_LOG_TWO_PI)
    expected = near(value=value, critic=critic, td_error=td_error, weight=weight, actor=actor)
    assert losses_of(policy, [0.75]) == expected


@pytest.mark.parametrize(
    ("weighting", "action", "weight", "error", "chance"),
    [
        ("exp", 2, math.exp(3), 2, 1 / 4),  # the policy's mean Q is 3, so the advantage is 3
        ("exp", 1, math.exp(-1), 2, 3 / 4),
        ("binary", 2, 1, 2, 1 / 4),
        ("binary", 1, 0, 2, 3 / 4),
    ],
)
def test_discrete_crr(weighting, action, weight, error, chance):
    policy = linear("crr", THREE, f"policy.weighting={weighting} policy.max_weight=50", MASKED)
    give(policy.actor, [9.0, math.log(3), 0.0])
    give(policy.critics, [100.0, 2.0, 6.0])
    give(policy.target_critics, [100.0, 4.0, 12.0])  # a mean of 6, so a target of 4
    actor = -weight * math.log(chance)
    expected = near(critic=error**2 / 2, td_error=error, weight=weight, actor=actor)
    assert losses_of(policy, action, obs=FIRST_FORBIDDEN) == expected


def test_continuous_crr():
    policy = linear("crr", BOX)
    give(policy.actor, [math.atanh(0.5)])
    give(policy.critics, [0.0], slope=2.0)
    give(policy.target_critics, [1.0], slope=4.0)
    # Samples of 2.5 are clipped to 1. So Q is 2 for the policy, -1 for the data, and 5 next.
    weight = math.exp(-3)
    actor = weight * (0.5 + HALF_LOG_TWO_PI)
    expected = near(critic=4.5**2 / 2, td_error=4.5, weight=weight, actor=actor)
    assert losses_of(policy, [-0.5], Given(normal=[2.0])) == expected


def discrete_cql(overrides=""):
    policy = linear("cql", THREE, f"policy.num_critics=1 {overrides}", MASKED)
    give(policy.critics, [100.0, 0.0, math.log(3)])
    give(policy.target_critics, [100.0, 10.0, 4.0])
    return policy


def test_discrete_cql_and_its_gradient():
    policy = discrete_cql("policy.optimizer=sgd policy.critic_lr=1 policy.conservative_weight=4")
    # The online network picks the last action, whose target value is 4.
    assert losses_of(policy, 1, obs=FIRST_FORBIDDEN) == near(
        gap=math.log(4), critic=4.5, td_error=3
    )
    # The gap's gradient is the softmax, [0, 1/4, 3/4], less the data's action; it counts twice.
    moved = [100, 3 + 2 * 3 / 4, math.log(3) - 2 * 3 / 4]
    assert policy.critics.layers[-1].bias.flatten().tolist() == pytest.approx(moved)


@pytest.mark.parametrize("target_gap", [1, 2])
def test_cql_s_weight_rises_only_while_the_gap_is_above_its_target(target_gap):
    policy = discrete_cql(f"policy.optimizer=sgd policy.critic_lr=1 policy.target_gap={target_gap}")
    first, second = (losses_of(policy, 1, obs=FIRST_FORBIDDEN) for _ in range(2))
    assert first["conservative_weight"] == 5
    assert second["conservative_weight"] == pytest.approx(5 * 4 / math.exp(target_gap))


def test_continuous_cql():
    policy = linear("cql", BOX, "policy.num_critics=1 policy.num_samples=2 policy.alpha=0.5")
    give(policy.actor, [0.0, 0.0])
    with torch.no_grad():
        policy.actor.layers[-1].weight[0] = math.atanh(0.5)  # the mean is 0.5 at the next obs
    give(policy.critics, [0.0], slope=2.0)
    give(policy.target_critics, [0.0], slope=4.0)
    batch = batch_of([0.25], 1, 0.5)._replace(next_obs=torch.ones(1, 1))
    losses = numbers(policy.update(batch, Given(uniform=[0.25, 1.0])))
    root = math.sqrt(2 * math.pi)
    # exp(Q) over the density: two uniform actions, two of 0, and two of 0.5.
    total = 2 * math.exp(-1) + 2 * math.exp(2) + 2 * root + 2 * math.e * root * (1 - 0.5**2)
    assert losses == near(
        gap=math.log(total) - 0.5,
        critic=3.5**2 / 2,  # Q is 0.5, and the target 1 + 0.5 * 4 * 1.5, with no entropy in it
        td_error=3.5,
        actor=-0.5 * HALF_LOG_TWO_PI,
        entropy=HALF_LOG_TWO_PI,
        alpha=0.5,
    )


@pytest.mark.parametrize(("threshold", "best", "target"), [(0.3, 1, 6), (0.2, 2, 3), (0, 2, 3)])
def test_discrete_bcq(threshold, best, target):
    policy = linear("bcq", THREE, f"policy.num_critics=1 policy.threshold={threshold}", MASKED)
    give(policy.imitator, [9.0, math.log(4), 0.0])  # the last is a quarter as likely as the mode
    give(policy.critics, [100.0, 1.0, 2.0])
    give(policy.target_critics, [100.0, 10.0, 4.0])
    assert policy.act(FIRST_FORBIDDEN, None).action == best
    imitation = math.log(5 / 4) + 0.01 * (81 + math.log(4) ** 2) / 3
    expected = near(critic=(target - 1) ** 2 / 2, td_error=target - 1, imitation=imitation)
    assert losses_of(policy, 1, obs=FIRST_FORBIDDEN) == expected


def test_continuous_bcq():
    policy = linear("bcq", BOX, "policy.num_samples=2 policy.max_perturbation=0.1")
    give(policy.posterior, [1.0, 0.0, 0.0, math.log(2)])
    give(policy.decoder, [0.0], slope=0.5)  # tanh of the mean of the two latents
    give(policy.actor, [math.atanh(-0.5)])
    give(policy.target_actor, [math.atanh(0.5)])
    give(policy.critics, [0.0, 1.0], slope=2.0)
    give(policy.target_critics, [0.0, 4.0], slope=1.0)
    kl = (0.5 + (1.5 - math.log(2))) / 2
    rebuilt = math.tanh((1 - 0.25 - 2 * 0.25) / 2)
    # The better latent is 3, clipped to 0.5. The higher critic adds a quarter of its 4.
    target = 1 + 0.5 * (math.tanh(0.5) + 0.05 + 1)
    assert losses_of(policy, [0.5], Given(normal=[-0.25, 3.0])) == near(
        imitation=(rebuilt - 0.5) ** 2 + 0.5 * kl,
        critic=((1 - target) ** 2 + (2 - target) ** 2) / 2,
        td_error=0.5,
        actor=-2 * (math.tanh(-0.25) - 0.05),
    )
    policy.latents.copy_(torch.tensor([0.25, -3.0]).reshape(2, 1, 1))
    actions = policy.act(torch.tensor([[0.0], [1.0]]), None).action.flatten()
    assert actions.tolist() == pytest.approx([math.tanh(0.25) - 0.05, math.tanh(0.75) - 0.05])


def test_td3_bc_s_loss_and_its_gradient():
    policy = linear("td3_bc", BOX)
    give(policy.actor, [math.atanh(0.5)])
    give(policy.critics, [-5.0, -100.0], slope=2.0)  # the first critic says -4
    loss = policy.actor_loss(batch_of([0.25], 1, 0.5))
    assert loss.item() == pytest.approx(0.25**2 + 2.5)
    (slope,) = torch.autograd.grad(loss, policy.actor.layers[-1].bias)
    assert slope.item() == pytest.approx((2 * 0.25 - 2.5 * 2 / 4) * (1 - 0.5**2))


@pytest.mark.parametrize("name", ["bc", "bcq", "cql", "crr", "iql"])
def test_a_forbidden_action_is_never_taken(name):
    policy = make(name, THREE, "policy.hidden_sizes=[4]", MASKED)
    masks = torch.tensor([[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 1, 1]]).repeat(50, 1)
    obs = {"x": 100 * torch.randn(200, 1), "action_mask": masks}
    for noise in (None, Noise(0)):
        assert masks.gather(1, policy.act(obs, noise).action[:, None]).all()
    # An env may allow nothing once its episode is over.
    over = {**obs, "action_mask": torch.zeros_like(masks)}
    ones = torch.ones(200)
    batch = Batch(obs, masks.argmax(1), ones, over, 0 * ones, ones)
    assert all(loss.abs().max() < 1e6 for loss in policy.update(batch, Noise(0)).values())


@pytest.mark.parametrize(
    ("name", "space"),
    [(name, space) for name in ("bc", "bcq", "cql", "crr", "iql") for space in (BOX, THREE)]
    + [("td3_bc", BOX)],
)
@pytest.mark.slow
def test_all_but_bc_prefer_a_good_action_to_a_more_common_bad_one(name, space):
    critics = "" if name == "bc" else "policy.tau=0.2 policy.critic_lr=1e-2"
    policy = make(name, space, f"policy.hidden_sizes=[16] policy.lr=1e-2 {critics}")
    good = torch.arange(20) < 9  # BCQ's clipped latents would not reach a much rarer one
    action = torch.where(good, 0.5, -0.5)[:, None] if space is BOX else good.long()
    obs, ones = torch.zeros(20, 1), torch.ones(20)
    batch, noise = Batch(obs, action, 5.0 * good, obs, 0 * ones, ones), Noise(0)
    for _ in range(150):
        for update, _ in policy.updates():
            update(batch, noise)
    chosen = policy.act(obs[:1], None).action.item()
    assert (chosen > 0.2 if space is BOX else chosen == 1) == (name != "bc"), chosen
