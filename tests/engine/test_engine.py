"""Compiled code against torch itself, and the engine's choices and cache."""

import logging
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from compiling import assert_matches_torch, compiled, strided
from helpers import SMALL, assert_same_run, train, weights, words
from torch import nn

import runner
from runner.engine.program import UntraceableError

pytestmark = pytest.mark.slow

DQN = (
    f"env=CartPole-v1 policy=dqn {SMALL} trainer.total_steps=60 "
    "trainer.warmup_steps=50 trainer.episode_per_test=1"
)


def with_gradients(function):
    def both(*args):
        out = function(*args)
        weighted = (out * out.detach().cos()).sum()
        return out, *torch.autograd.grad(weighted, args, materialize_grads=True)

    return both


INDEX = torch.tensor([[0, 2, 2], [18, 1, 0], [3, 3, 3], [7, 0, 18], [1, 1, 2]])
DIFFERENTIABLE = {
    "arithmetic": lambda a, b: 2 - a * b / (b.abs() + 1) + torch.sub(a, b, alpha=3) - (-a),
    "powers": lambda a, b: a**2 + b**3 + (a.abs() + 1) ** -0.7 + 0.9**b + (b.square() + 1).rsqrt(),
    "logs": lambda a, b: (a.exp() + 1).log() + b.abs().log1p() + a.expm1() + (a.abs() + 1).sqrt(),
    "waves": lambda a, b: a.sin() * b.tanh() + b.cos() * a.sigmoid(),
    "activations": lambda a, b: a.relu() + F.silu(b) + F.leaky_relu(a, 0.2) + F.softplus(9 * b, 2),
    "clamps": lambda a, b: (
        a.clamp(-0.5, 0.5) + a.clamp(max=0) + a.clamp(b - 1, b + 1) + b.clamp_min(0)
    ),
    "choices": lambda a, b: torch.where(a > b, a, 2 * b).masked_fill((b < 0) & ~(a >= 1), 3.0),
    "extremes": lambda a, b: (
        torch.minimum(a, b) + torch.max(a, b).amax(0) + a.amin(1, keepdim=True)
    ),
    "max": lambda a, b: a.max(1).values + b.min(-1, keepdim=True).values.sum() + a.max(),
    "sums": lambda a, b: a.sum(0) + b.mean(1, keepdim=True) + a.mean() + b.sum((0, 1)),
    "moments": lambda a, b: a.var(0) + b.std() + a.var(1, correction=0, keepdim=True),
    "softmax": lambda a, b: a.softmax(0) + b.log_softmax(-1) + a.logsumexp(1, keepdim=True),
    "layer_norm": lambda a, b: F.layer_norm(a, (19,), b[0], b[1]) + F.layer_norm(b, (19,)),
    "mse": lambda a, b: F.mse_loss(a, b) + F.mse_loss(b, a.detach(), reduction="none"),
    "joins": lambda a, b: (
        torch.cat([a[:, 1:9:2], b, a[:, 3, None]], 1)[None] * torch.stack([a, b], -1).sum()
    ),
    "views": lambda a, b: (a.T.reshape(-1) * b.flatten()).view(19, 5).chunk(2)[1].expand(2, 9, 5),
    "gather": lambda a, b: a.gather(1, INDEX) * b.T.gather(0, INDEX.T).T,
    "scatter": lambda a, b: a.scatter_add(1, INDEX, b[:, :3]),
    "lerp": lambda a, b: a.lerp(b, 0.2) + a.lerp(b, 0.9) + a.addcmul(a, b, value=2),
    "products": lambda a, b: F.linear(a, b, b[:, 0]) + (a[0] @ b[1]) + a @ b[2],
    "in place": lambda a, b: (a * 1).add_(b).mul_(2).relu_() + torch.tensor(2.0).add_(1) * b,
    "double": lambda a, b: (a.double().exp() * b).float() + b.double().tanh(),
    "smooth activations": lambda a, b: F.gelu(a) * F.elu(b) + F.mish(3 * a) + F.relu6(9 * b),
    "their variants": lambda a, b: F.gelu(a, approximate="tanh") + F.selu(b) + F.elu_(a * 2, 0.5),
    "angles": lambda a, b: a.atan2(b) + b.atan() + (a / 9).asin() * (b / 9).acos() + (a / 9).tan(),
    "remainders": lambda a, b: (9 * a) % 2.5 + (9 * b) % -4 + (9 * a).fmod(3) + a.erf(),
    "norms": lambda a, b: a.norm(dim=1, keepdim=True) + b.norm(),
    "conv": lambda a, b: F.conv2d(a[None, None], b[None, None, :2, :3]).relu().flatten(1),
}
LEFT_TO_TORCH = {
    "order": lambda a, b: a.sort(1).values + b.cumsum(0) + a.topk(2, 0).values.sum(),
    "index": lambda a, b: a[:, INDEX[0]] * b.index_select(1, INDEX[1]),
    "conv": lambda a, b: F.conv1d(a[None], b[None, :, :3]).relu().flatten(1),
    "distribution": lambda a, b: torch.distributions.Normal(a, b.sigmoid() + 1).log_prob(
        b.detach()
    ),
}


def cases_of(table, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    return [
        (name, with_gradients(function), [strided(rng, 5, 19).requires_grad_() for _ in "ab"])
        for name, function in table.items()
    ]


def test_operations_and_their_gradients_match_torch():
    assert_matches_torch(cases_of(DIFFERENTIABLE, 0), rtol=2e-4, atol=2e-4)


def test_operations_without_a_compiled_form_are_left_to_torch():
    left = ["cumsum", "flip", "index_add", "index_put", "sort", "topk"]
    left += ["convolution", "convolution_backward"]
    assert_matches_torch(cases_of(LEFT_TO_TORCH, 1), left=left, rtol=2e-4, atol=2e-4)


def test_tanh_is_accurate_and_stays_within_its_bounds():
    x = torch.cat([torch.linspace(-12, 12, 2_000_001), torch.logspace(-30, 30, 10_000)])
    y = torch.zeros_like(x)
    compiled(lambda: y.copy_(x.tanh()))()
    torch.testing.assert_close(y.double(), x.double().tanh(), rtol=4e-7, atol=0)
    assert y.abs().max() == y[x.abs() >= 9.5].abs().min() == 1


def test_nans_infinities_ties_and_integers_behave_as_in_torch():
    special = torch.tensor([np.nan, np.inf, -np.inf, 0, -0.0, 1, 1, -1, 2.5, -2.5, 100, -100])
    whole = torch.tensor([[-3, 0, 7, 2**40 + 1], [5, 5, -1, 2**40]])
    small = torch.tensor([0, 200, 255], dtype=torch.uint8)

    def floats(a, b):
        return (
            *(a.relu(), a.clamp(-1, 1), a.maximum(b), a.minimum(b), a.abs(), a.tanh(), a.sigmoid()),
            *(
                a.exp(),
                a.log(),
                a.sqrt(),
                F.softplus(a),
                a == b,
                a != b,
                a < 1,
                a.floor(),
                a.bool(),
                a.isnan(),
                a.square(),
            ),
            *(a.amax(1), a.amin(0), a.argmax(1), a.argmin(0), a.argmax(), a.logsumexp(1), a / b),
            *(a.lerp(b, 1.0), a.lerp(b, 0.0), (a > 0).sum(0), torch.logical_or(a, b), a.sign()),
            *(a.round(), a.ceil(), a.trunc(), a % b, a.atan2(b), a.isfinite(), (a > 0) ^ (b > 0)),
            *((a > 1).any(1), a.all(0), a.any(), F.elu(a), F.mish(a.clamp(min=-200))),
        )

    def integers(x, y):
        return (
            x + 1,
            x / 2,
            x * 0.5,
            x > 2**40,
            x == 5.5,
            x.argmax(1),
            x.sum(0),
            *(x // 2, x % 4, y // 7, y % 7, x ^ 5, x // (x.abs() + 1), x % -4),
            *(x[y.long() % 2, -1 - y.long() % 4], x[:, y.long() % 3], y.index_select(0, x[0] % 3)),
            y + y,
            y / 255,
        )

    def fill(tensor):
        tensor.copy_(special[torch.randint(len(special), tensor.shape)])

    torch.manual_seed(0)
    cases = [
        ("floats", floats, [torch.zeros(40, 3), torch.zeros(40, 3)]),
        ("integers", integers, [whole, small]),
    ]
    assert_matches_torch(cases, fill, left=["floor_divide", "remainder"])


@pytest.mark.parametrize("seed", range(2))
def test_random_programs_that_write_through_views_match_torch(seed):
    """Fusing loops and reusing memory must never reorder a read and a write."""
    rng = random.Random(seed)
    views = [
        lambda t: t,
        lambda t: t,
        lambda t: t.T,
        lambda t: t[1].expand(9, 9),
        lambda t: t.sum(0),
    ]
    steps = [(rng.randrange(6), rng.sample(range(5), 3), rng.choice(views)) for _ in range(80)]

    def program(*inputs):
        held = [tensor.clone() for tensor in inputs]
        for kind, (a, b, c), view in steps:
            match kind:
                case 0:
                    held[a] = (held[b] + view(held[c])).tanh()
                case 1:
                    held[a].sub_(view(held[b]), alpha=0.5)
                case 2:
                    held[a][2:5].copy_(held[a][5:8] - held[b][:3])
                case 3:
                    held[a].T.lerp_(view(held[b]), 0.3)
                case 4:
                    held[a] = (held[b] @ held[c].T / 9).sin()
                case 5:
                    held[a] = held[a] * 0.5 + view(held[a]) * 0.1
        return held

    torch.manual_seed(seed)
    assert_matches_torch(
        [("program", program, [torch.randn(9, 9) for _ in range(5)])], rtol=1e-3, atol=1e-4
    )


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_random_networks_train_as_they_do_eagerly(compiler):
    """Each compiler gets other networks. A refusal would hide a fault, so few are allowed."""
    script, first = Path(__file__).parents[2] / "benchmarks/fuzz.py", 25 * (compiler != "g++")
    command = [sys.executable, script, "--programs", "25", "--first", str(first)]
    printed = subprocess.check_output(command, text=True, env=os.environ | {"CXX": compiler})
    assert printed.startswith("25 programs: 0 differ in silence")
    assert int(printed.splitlines()[1].removesuffix("equal")) >= 22
    assert not re.search("disagree|raised", printed)


@pytest.mark.parametrize(
    "look_up",
    [
        lambda table, index: table[0].gather(0, index),
        lambda table, index: table[index * 0, index],  # which must not run on into the next row
        lambda table, index: table[-2 * index, index * 0],
    ],
)
def test_an_index_out_of_range_is_an_error(look_up):
    table, index, out = torch.zeros(3, 3), torch.zeros(1, dtype=torch.int64), torch.zeros(1)
    run = compiled(lambda: out.copy_(look_up(table, index)))
    run()
    index.fill_(3)
    with pytest.raises(IndexError):
        run()


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0
        self.register_buffer("x", torch.ones(3))

    def count(self):
        self.calls += 1

    def rebind(self):
        self.x = self.x + 1


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda m: m.x.add_(1) if m.x.sum() > 0 else None, "branch"),
        (lambda m: m.x.add_(m.x.sum().item()), "item"),
        (lambda m: m.x.add_(1).numpy(), "numpy"),
        (lambda m: m.x.tolist(), "tolist"),
        (lambda m: m.x[m.x > 0], "values"),
        (lambda m: m.x.add_(random.random()), "Python's generator"),
        (lambda m: m.x.add_(torch.tensor(np.random.rand(3))), "NumPy's global generator"),
        (lambda m: setattr(m.x, "data", m.x + 1), "copy_"),
        (Stateful.count, "assigns to calls"),
        (Stateful.rebind, "assigns to x"),
    ],
)
def test_what_a_replay_would_get_wrong_is_refused_without_a_trace(function, reason):
    model = Stateful()
    with pytest.raises(UntraceableError, match=reason):
        compiled(lambda: function(model), model)
    assert (model.x.tolist(), model.calls) == ([1, 1, 1], 0)


def test_a_user_s_network_compiles_and_draws_the_same_dropout():
    run = DQN, "+policy.encoder._target_=toys.DropoutEncoder policy.optimizer=sgd policy.lr=0.01"
    eager, fast = (train(*run, f"engine.mode={mode}") for mode in ("eager", "compiled"))
    assert weights(fast.path)["q.encoder.1.num_batches_tracked"] == 20
    torch.testing.assert_close(weights(fast.path), weights(eager.path), rtol=1e-4, atol=1e-5)


class Branching(nn.Module):
    def __init__(self, observation_space):
        super().__init__()

    def forward(self, obs):
        return obs if obs.sum() > 0 else -obs


LONG = "trainer.total_steps=1e6 trainer.stop_return=0"  # planned as long, and over at step 0


def test_auto_compiles_long_runs_only():
    assert (train(DQN).engine, train(DQN, LONG).engine) == ("eager", "compiled")


@pytest.mark.parametrize(
    ("compiler", "override", "reason"),
    [
        ("no-such-compiler", "", "no C.. compiler"),
        ("g++", "+policy.encoder._target_=test_engine.Branching", "branch"),
    ],
)
def test_auto_falls_back_in_one_line_and_compiled_refuses(
    compiler, override, reason, monkeypatch, caplog
):
    monkeypatch.setenv("CXX", compiler)
    with pytest.raises(runner.UsageError, match=reason):
        train(DQN, override, "engine.mode=compiled")
    assert list(Path().iterdir()) == []
    assert train(DQN, override, LONG).engine == "eager"
    (warning,) = (record for record in caplog.records if record.levelno == logging.WARNING)
    assert "Running eagerly" in warning.message
    assert "\n" not in warning.message


def test_the_cache_is_shared_survives_damage_and_is_never_stale(monkeypatch):
    monkeypatch.setenv("RUNNER_CACHE_DIR", "cache")

    def start(*overrides):
        arguments = words(DQN, "tracker=[] ~preset device=cpu engine.mode=compiled", *overrides)
        return subprocess.Popen(
            [sys.executable, "-m", "runner", *arguments], stdout=subprocess.PIPE, text=True
        )

    def compiles(process):
        output, _ = process.communicate()
        assert process.returncode == 0
        return "Compiling" in output

    side_by_side = [start(f"hydra.run.dir={name}") for name in "ab"]
    assert any([compiles(process) for process in side_by_side])  # noqa: C419
    assert_same_run("a", "b")
    libraries = set(Path("cache").rglob("*.so"))
    assert not compiles(
        start("seed=1 policy.lr=lin_1e-2 policy.gamma=0.5 policy.tau=0.1 policy.epsilon=0")
    )
    for library in libraries:
        library.write_bytes(library.read_bytes()[:3000])
    assert compiles(start("hydra.run.dir=c"))
    assert_same_run("a", "c")
    train(DQN, "engine.mode=compiled policy.huber=false")
    assert len(set(Path("cache").rglob("*.so")) - libraries) == 1
