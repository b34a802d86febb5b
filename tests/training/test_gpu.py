"""One seed gives one run on a GPU, and `auto` takes one only where it pays."""

import contextlib
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml
from helpers import assert_same_run, interrupted, resume, train, words
from policy_parts import make
from torch import nn

from runner.config.compose import compose
from runner.config.schema import check_outline
from runner.core import gpus, ranks
from runner.engine import cuda
from runner.engine.graphs import Engine
from runner.engine.program import UntraceableError
from runner.launch import build
from runner.training import gpu

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
PICTURE = gym.spaces.Box(0, 255, (4, 40, 40), np.uint8)
RUN = (
    "trainer.total_steps=160 trainer.warmup_steps=40 trainer.step_per_epoch=60",
    "trainer.episode_per_test=1 buffer.size=200 device=cuda",
)


class Snow(gym.Env):
    observation_space, action_space = PICTURE, gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        obs = self.np_random.integers(256, size=PICTURE.shape, dtype=np.uint8)
        return obs, float(action == obs.flat[0] % 3), False, False, {}


gym.register("Snow", Snow, max_episode_steps=23)


class Pooled(nn.Sequential):
    """The gradient of adaptive pooling has no deterministic kernel."""

    def __init__(self, space):
        super().__init__(nn.Conv2d(4, 2, 3), nn.AdaptiveAvgPool2d(3), nn.Flatten())

    def forward(self, obs):
        return super().forward(obs / 255)


class Synchronises(nn.Module):
    def __init__(self, space):
        super().__init__()

    def forward(self, obs):
        torch.cuda.synchronize()
        return obs


def test_only_convolutions_and_large_networks_gain():
    two = gym.spaces.Discrete(2)
    assert not gpu.gains_from_gpu(make("dqn", two), 64)
    assert gpu.gains_from_gpu(make("dqn", two, "policy.hidden_sizes=[1024,1024]"), 256)
    assert gpu.gains_from_gpu(make("dqn", two, observation_space=PICTURE), 32)


def test_determinism_is_asked_for_and_what_lacks_it_is_named(caplog):
    with gpu.deterministic() as found:
        assert torch.are_deterministic_algorithms_enabled()
        torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))  # which has none on a CPU either
    assert (found, torch.are_deterministic_algorithms_enabled()) == ({"put_"}, False)
    assert "put_ has no deterministic kernel" in caplog.text


@pytest.fixture
def three_gpus(monkeypatch):
    """Returns what builds a run, and gives its GPU and its saved `device`. It stays on the CPU."""
    taken, build_policy = [], build.build_policy
    stand_ins = SimpleNamespace(
        is_available=lambda: True,
        device_count=lambda: 3,
        set_device=lambda device: taken.append(device.index),
        init=lambda: None,
        manual_seed=lambda seed: None,
    )
    monkeypatch.setattr(build, "torch", SimpleNamespace(**vars(torch) | {"cuda": stand_ins}))
    monkeypatch.setattr(build, "build_policy", lambda *a: build_policy(*a[:3], torch.device("cpu")))
    monkeypatch.setattr(build, "Engine", lambda device: Engine(torch.device("cpu")))
    monkeypatch.setattr(gpus, "_last_taken", 0)
    config = check_outline(compose(words("env=CartPole-v1 policy=dqn", *RUN)).config)

    def start(device, cleanup):
        taken.clear()
        saved = build.build(config | {"device": device}, cleanup).config["device"]
        return next(iter(taken), None), saved

    return start


def test_a_sweeps_jobs_share_the_gpus_out_and_one_that_is_named_stays(three_gpus):
    with ExitStack() as running:
        assert [three_gpus("cuda", running) for _ in "12"] == [(0, "cuda:0")] * 2  # no sweep
        running.enter_context(gpus.shared_through(Path("locks")))
        assert three_gpus("auto", running) == (None, "cpu")  # too small, so it takes no place
        assert three_gpus("cuda:1", running) == (1, "cuda:1")
        with ExitStack() as brief:
            assert three_gpus("cuda", brief) == (0, "cuda")
            assert three_gpus("cuda", running) == (2, "cuda")
        assert three_gpus("cuda", running) == (0, "cuda")
        assert sorted(three_gpus("cuda", running)[0] for _ in "123") == [0, 1, 2]


@pytest.fixture
def cuda_calls(monkeypatch):
    """What a capture asks of torch.cuda, in order."""
    calls = []

    class Graph:
        def replay(self): ...

        def reset(self):
            calls.append("release")

    usual, own = (SimpleNamespace(wait_stream=id, name=name) for name in ("usual", "own"))
    stand_ins = SimpleNamespace(
        current_stream=lambda: usual,
        Stream=lambda: own,
        stream=contextlib.nullcontext,
        graph=lambda graph, stream: calls.append(stream.name) or contextlib.nullcontext(),
        set_stream=lambda stream: calls.append(stream.name),
        CUDAGraph=Graph,
    )
    monkeypatch.setattr(cuda, "torch", SimpleNamespace(cuda=stand_ins))
    monkeypatch.setattr(cuda, "trace", id)
    monkeypatch.setattr(ranks, "_graphs", type(ranks._graphs)())
    return calls


@pytest.mark.parametrize(("error", "raised"), [(RuntimeError, UntraceableError), (KeyError,) * 2])
def test_however_a_capture_fails_the_stream_is_put_back(error, raised, cuda_calls):
    def fails():
        raise error

    with pytest.raises(raised):
        cuda.capture_on_cuda(fails, SimpleNamespace(outside={}, generators=[]))
    assert cuda_calls == ["own", "usual"]


def test_graphs_that_still_exist_are_released_before_the_process_group(cuda_calls, monkeypatch):
    at_exit = []
    monkeypatch.setattr(ranks, "atexit", SimpleNamespace(register=at_exit.append))
    group = SimpleNamespace(
        is_available=lambda: False,
        is_initialized=lambda: True,
        init_process_group=lambda *_, timeout: None,
        destroy_process_group=lambda: cuda_calls.append("destroy"),
    )
    monkeypatch.setattr(ranks, "dist", group)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    ranks.join()
    program = SimpleNamespace(outside={}, generators=[])
    replays = [cuda.capture_on_cuda(lambda: None, program) for _ in "123"]
    del replays[0], cuda_calls[:]
    at_exit[0]()
    assert cuda_calls == ["release", "release", "destroy"]


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_jobs_on_two_gpus_give_the_same_run():
    run = ("env=Snow policy=dqn engine.mode=compiled", *RUN)
    with gpus.shared_through(Path("locks")), ExitStack() as other_job:
        gpus.take_one(range(1), other_job)
        torch.cuda.init()
        before = torch.cuda.memory_stats(1).get("allocation.all.allocated", 0)
        second = train(*run).path
    assert torch.cuda.memory_stats(1)["allocation.all.allocated"] > before
    assert_same_run(second, train(*run).path)


@needs_gpu
@pytest.mark.parametrize(("env", "device"), [("CartPole-v1", "cpu"), ("Snow", "cuda:0")])
def test_auto_takes_the_gpu_where_it_gains(env, device):
    path = train(f"env={env} policy=dqn", *RUN, "device=auto trainer.total_steps=50").path
    assert yaml.safe_load((path / "config.yaml").read_text())["device"] == device


@needs_gpu
@pytest.mark.parametrize("mode", ["eager", "compiled"])
@pytest.mark.parametrize("env", ["CartPole-v1", "Snow"])
def test_atomics_and_convolutions_resume_exactly(env, mode):
    run = (f"env={env} policy=c51 engine.mode={mode}", *RUN)
    resumed = resume(interrupted(85, *run))
    assert resumed.resume_exact
    assert_same_run(resumed.path, train(*run).path)


@needs_gpu
def test_an_operation_without_a_deterministic_kernel_makes_a_resume_inexact():
    run = ("env=Snow policy=dqn +policy.encoder._target_=test_gpu.Pooled", *RUN)
    (reason,) = resume(interrupted(85, *run)).inexact_reasons
    assert "adaptive_avg_pool2d" in reason


@needs_gpu
def test_a_capture_that_fails_leaves_the_usual_stream(monkeypatch, caplog):
    monkeypatch.setattr("runner.training.speed._COST", 0)
    run = ("env=CartPole-v1 policy=dqn +policy.encoder._target_=test_gpu.Synchronises", *RUN)
    fallen_back = train(*run)
    assert (fallen_back.engine, "could not capture" in caplog.text) == ("eager", True)
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    assert_same_run(fallen_back.path, train(*run, "engine.mode=eager").path)
