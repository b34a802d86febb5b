"""Compiled convolutions against torch's."""

import itertools
import random

import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from compiling import assert_matches_torch, strided
from gymnasium import spaces

from runner.engine.optimize import optimize
from runner.engine.program import Convolution, Fused, reads, writes
from runner.engine.trace import trace
from runner.nets.encoders import Pixels

pytestmark = pytest.mark.slow


def random_case(rng):
    """Two layers of any geometry and layout, and the gradients of all their inputs."""
    channels = [rng.choice([1, 3, 4, 16, 20, 32, 70]) for _ in range(3)]
    args, layers = (
        [strided(rng, rng.choice([1, 2, 6, 7]), channels[0], 23, rng.randint(18, 25))],
        [],
    )
    for inputs, outputs in itertools.pairwise(channels):
        weight = strided(rng, outputs, inputs, rng.randint(1, 4), rng.randint(1, 3))
        args += [weight, strided(rng, outputs)]
        pairs = ((1, 1, 2), (0, 0, 1, 2), (1, 1, 2))
        layers.append(([rng.choices(each, k=2) for each in pairs], rng.random() < 0.7))
    activation = rng.choice([torch.relu, torch.tanh, lambda x: x])

    def network(x, *weights):
        out = x
        for (geometry, has_bias), w, bias in zip(layers, weights[::2], weights[1::2], strict=True):
            out = F.conv2d(out, w / w[0].numel() ** 0.5, bias if has_bias else None, *geometry)
            out = activation(out) if w is weights[0] else out
        loss = (out * out.detach().cos()).sum() / out[:, 0].numel() ** 0.5
        return out, *torch.autograd.grad(loss, (x, *weights), materialize_grads=True)

    return f"{channels} {layers}", network, [arg.requires_grad_() for arg in args]


@pytest.mark.parametrize("compiler", ["g++", "g++ -march=x86-64-v3", "clang++"])
def test_convolutions_of_any_geometry_match_torch(compiler, monkeypatch):
    if "x86" in compiler and torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        pytest.skip("needs an x86 processor with AVX2")
    monkeypatch.setenv("CXX", compiler)
    rng = random.Random(compiler)
    torch.manual_seed(0)
    assert_matches_torch([random_case(rng) for _ in range(6)], rtol=1e-3, atol=3e-4)


def test_maps_pass_from_one_convolution_to_the_next_without_a_copy():
    encoder, frames = Pixels(spaces.Box(0, 255, (4, 84, 84), "uint8")), torch.zeros(2, 4, 84, 84)
    out = torch.zeros(2, 3136)
    nodes = optimize(trace(lambda: out.copy_(encoder(frames).detach())))
    first, second, third = (node for node in nodes if isinstance(node, Convolution))
    assert (first.maps, second.maps) == (second.images, third.images)
    assert [first.relu, second.relu] == [True, True]
    looped = {v.storage for n in nodes if isinstance(n, Fused) for v in reads(n) + writes(n)}
    assert looped.isdisjoint({first.maps.storage, second.maps.storage})
