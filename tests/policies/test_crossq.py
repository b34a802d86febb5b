"""CrossQ and XQC's additions, against sb3-contrib and against the papers' formulas."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import assert_same_run, interrupted, resume, train, weights
from hypothesis import given, settings
from hypothesis import strategies as st
from policy_parts import make, numbers, set_output

from runner import UsageError
from runner.nets.batch_norm import BatchRenorm
from runner.nets.diagnostics import gathered
from runner.nets.layers import EnsembleLinear
from runner.nets.normalizers import ReturnScale
from runner.policies import Batch, Noise

BOX, THREE = spaces.Box(-1, 1, (1,)), spaces.Box(-8, 8, (3,))
PAPER = (
    "policy.tau=1 policy.batch_norm=after policy.renorm_delay=100000 policy.weight_norm=false "
    "policy.num_atoms=null policy.lr=1e-3 policy.optimizer_kwargs.betas=[0.5,0.999] "
    "policy.initial_alpha=1 policy.n_step=1"
)
XQC = (
    "policy.tau=0.1 policy.batch_norm=before policy.renorm_delay=null policy.weight_norm=true "
    "policy.num_atoms=11"
)
SMALL = "policy.hidden_sizes=[5,4] policy.critic_hidden_sizes=[6,4]"


def wave(shape, phase):
    return torch.sin(phase + 1.3 * torch.arange(math.prod(shape)) ** 1.5).reshape(shape)


class Waves(Noise):
    def __init__(self):
        pass

    def normal(self, *shape):
        return wave(shape, 50)


def batch_of_waves(rows=8):
    obs, action, next_obs, reward = (wave((rows, n), 40 + p) for p, n in enumerate((3, 1, 3, 1)))
    discount = 0.99 * (torch.arange(rows) % 4 != 0)
    return Batch(obs, action, reward[:, 0], next_obs, discount, torch.ones(rows))


def test_six_steps_agree_with_sb3_contrib():
    """The numbers are from benchmarks/crossq_peer.py, with sb3-contrib 2.9.2."""
    policy = make("crossq", BOX, f"{PAPER} {SMALL} policy.optimizer_kwargs.eps=1e-3", THREE)
    batch = batch_of_waves()
    with torch.no_grad():
        *hidden, weight, bias = policy.actor.parameters()
        for n, parameter in [*enumerate(hidden), (30, weight), (31, bias)]:
            parameter.copy_(wave(parameter.shape, n) * (0.2 if n >= 30 else 1))
        for n, parameter in enumerate(policy.critics.parameters()):
            for member, part in enumerate(parameter, 1):
                part.copy_(wave(part.T.shape, 10 * member + n).T)
    policy.train()
    critic, actor = [], []
    for step in range(1, 7):
        for (update, period), losses in zip(policy.updates(), (critic, actor), strict=True):
            if step % period == 0:
                losses.append(update(batch, Waves()))
    policy.eval()
    theirs = [2.88769, 2.855279, 2.822484, 2.783411, 2.75145, 2.719987]
    assert [each["critic"].item() for each in critic] == pytest.approx(theirs, rel=1e-4)
    assert [each["actor"].item() for each in actor] == pytest.approx(
        [-2.120085, -2.119492], rel=1e-4
    )
    assert policy.temperature().item() == pytest.approx(0.998002, abs=1e-5)
    actions = policy.act(batch.obs[:3], None).action
    assert actions.ravel().tolist() == pytest.approx([-0.463723, -0.479526, -0.449189], abs=1e-4)
    q = policy.q(policy.critics, batch.obs[:2], batch.action[:2])
    assert q.ravel().tolist() == pytest.approx([2.222248, 2.565099, 1.377439, 1.398464], abs=1e-4)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    rows=st.integers(2, 9),
    spread=st.floats(0.05, 20),
    centre=st.floats(-9, 9),
    is_warm=st.booleans(),
)
def test_batch_renorm_is_algorithm_1_of_its_paper(rows, spread, centre, is_warm):
    norm = BatchRenorm(3, members=2, warmup=4).double()
    with torch.no_grad():
        norm.batches.fill_(5 if is_warm else 4)
        for n, tensor in enumerate((norm.weight, norm.bias, norm.mean)):
            tensor.copy_(wave(tensor.shape, n))
    x = (centre + spread * wave((2, rows, 3), 3)).double().requires_grad_()
    mean, var = x.mean(1, keepdim=True), x.var(1, keepdim=True)
    std, running_std, running_mean = (var + 1e-3).sqrt(), math.sqrt(1.001), norm.mean.clone()
    r = (std / running_std).clip(1 / 3, 3).detach() if is_warm else 1
    d = ((mean - running_mean) / running_std).clip(-5, 5).detach() if is_warm else 0
    expected, found = norm.weight * ((x - mean) / std * r + d) + norm.bias, norm(x)
    torch.testing.assert_close(found, expected)
    direction, inputs = wave(x.shape, 4).double(), (x, norm.weight, norm.bias)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, inputs, direction) for y in (found, expected))
    )
    torch.testing.assert_close(norm.mean, 0.99 * running_mean + 0.01 * mean)
    torch.testing.assert_close(norm.var, 0.99 + 0.01 * var)


def test_the_categorical_loss_follows_the_target_critic_that_expects_least():
    settings = f"{XQC} policy.hidden_sizes=[] policy.num_atoms=3 policy.alpha=0 policy.gamma=0.9"
    policy = make("crossq", BOX, f"{settings} policy.n_step=1", THREE).train()
    online = np.array([[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]])
    set_output(policy.critics.layers[-1], np.log(online).tolist())
    hopeful, modest = [0.1, 0.1, 0.8], [0.5, 0.25, 0.25]
    set_output(policy.target_critics.network.layers[-1], np.log([hopeful, modest]).tolist())
    batch = batch_of_waves(2)._replace(
        reward=torch.full((2,), 2.0), discount=torch.tensor([0.9, 0])
    )
    with gathered() as noted:
        losses = policy.update_critics(batch._replace(weight=torch.tensor([1, 0.5])), Noise(0))

    # The scale is half of 2 / (1 - 0.9), so atoms at -50, 0 and 50 move to -43, 2 and 47.
    going_on = [0.5 * 0.86, 0.5 * 0.14 + 0.25 * 0.96 + 0.25 * 0.06, 0.25 * 0.04 + 0.25 * 0.94]
    ended = [0, 0.96, 0.04]
    kl = np.array(
        [
            [
                sum(t * math.log(t / p) for t, p in zip(row, probs, strict=True) if t)
                for probs in online
            ]
            for row in (going_on, ended)
        ]
    )
    assert losses["critic"].item() == pytest.approx((kl[0].sum() + 0.5 * kl[1].sum()) / 2, rel=1e-4)
    assert losses["td_error"].tolist() == pytest.approx(kl.mean(1), rel=1e-4)
    assert noted["q_mean"].mean().item() == pytest.approx((15 - 25) / 2, rel=1e-4)
    assert not noted["clipped_share"].any()


def test_the_entropy_bonus_moves_the_categorical_target_as_it_does_the_plain_one():
    """Without clipping, the projection keeps the mean, so both critics settle on the same Q."""
    settings = f"{XQC} policy.hidden_sizes=[] policy.alpha=0.5 policy.gamma=0.5 policy.n_step=1"
    policy = make("crossq", BOX, f"{settings} policy.lr=0.05 policy.tau=0.5", THREE).train()
    set_output(policy.actor.layers[-1], [0.0, -20.0])  # its log-probability is the same each time
    zeros, one = torch.zeros(2, 3), torch.ones(2)
    batch = Batch(zeros, zeros[:, :1], 3 * one, zeros, 0.5 * one, one)

    class Silent(Waves):
        def normal(self, *shape):
            return torch.zeros(shape)

    for _ in range(300):
        policy.update_critics(batch, Silent())
    log_pi = 20 - 0.5 * math.log(2 * math.pi)
    q = policy.q(policy.critics, batch.obs, batch.action)
    assert q.ravel().tolist() == pytest.approx([(3 - 0.5 * 0.5 * log_pi) / 0.5] * 4, rel=0.02)


def test_the_return_s_scale_is_the_mean_of_its_batches_and_never_0():
    scale = ReturnScale()
    scale.add(torch.zeros(4), 1.0)
    assert 0 < scale.value() < 1e-5
    scale.add(torch.tensor([3.0, -4.0]), 0.9)
    assert scale.value().item() == pytest.approx(0.5 * 10 * math.sqrt(12.5 / 2))


def test_the_target_critics_normalise_by_the_joint_batch():
    """While they equal the critics, the target is then the one that CrossQ has without them."""
    losses = [
        make("crossq", BOX, f"{PAPER} {SMALL} policy.tau={tau}", THREE)
        .train()
        .update_critics(batch_of_waves(), Noise(0))["critic"]
        .item()
        for tau in (1, 0.1)
    ]
    assert losses[0] == pytest.approx(losses[1])


@pytest.mark.parametrize("exploration", ["gaussian", "sde"])
def test_each_hidden_unit_s_weights_keep_the_length_1(exploration):
    settings = f"{XQC} {SMALL} policy.lr=0.1 policy.exploration={exploration}"
    policy = make("crossq", BOX, settings, THREE).train()
    before = policy.actor.layers[1].weight.clone()
    for update, _ in policy.updates():
        update(batch_of_waves(), Noise(0))
    assert not torch.allclose(before, policy.actor.layers[1].weight, atol=1e-2)
    for n in (1, 4):
        assert isinstance(policy.critics.layers[n], EnsembleLinear)
        assert isinstance(policy.actor.layers[n + 1], BatchRenorm)
        lengths = (
            policy.actor.layers[n].weight.norm(dim=1),
            policy.critics.layers[n].weight.norm(dim=1),
        )
        assert all(torch.allclose(each, torch.ones(())) for each in lengths)


def test_each_network_s_statistics_move_only_in_its_own_update():
    policy = make("crossq", BOX, f"{PAPER} {SMALL}", THREE).train()

    def counts():
        return numbers({n: getattr(policy, n).layers[0].batches for n in ("actor", "critics")})

    policy.update_critics(batch_of_waves(), Noise(0))
    assert counts() == {"actor": 0, "critics": 1}
    policy.update_actor(batch_of_waves(), Noise(0))
    assert counts() == {"actor": 1, "critics": 1}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("policy.layer_norm=true", "layer_norm does not apply"),
        ("policy.weight_norm=true policy.critic_body=residual", "weight_norm is for an mlp"),
        ("trainer.batch_size=1", "two rows or more"),
    ],
)
def test_what_batch_norm_cannot_do_is_refused(words, message):
    with pytest.raises(UsageError, match=message):
        train(
            "env=Pendulum-v1 policy=crossq ~preset policy.hidden_sizes=[8] engine.mode=eager",
            f"trainer.total_steps=20 trainer.warmup_steps=5 trainer.episode_per_test=0 {words}",
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys", [f"{PAPER} policy.renorm_delay=3 policy.body=residual policy.critic_body=mlp", XQC]
)
def test_renorm_another_body_and_xqc_compile_and_resume(keys):
    """The contract suite has the default settings."""
    run = (
        f"env=Pendulum-v1 policy=crossq ~preset {keys} buffer=prioritized",
        "policy.hidden_sizes=[8] policy.optimizer=sgd",
        "~policy.optimizer_kwargs.betas trainer.warmup_steps=20 trainer.batch_size=16",
        "trainer.total_steps=40 trainer.update_per_step=1 trainer.episode_per_test=0",
    )
    eager, compiled = (train(*run, f"engine.mode={mode}") for mode in ("eager", "compiled"))
    assert compiled.engine == "compiled"
    torch.testing.assert_close(weights(compiled.path), weights(eager.path), rtol=1e-3, atol=1e-4)
    assert_same_run(resume(interrupted(30, *run, "engine.mode=compiled")).path, compiled.path)
