"""One seed gives one run on a GPU, and `auto` takes one only where it pays."""

import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml
from helpers import assert_same_run, interrupted, resume, train
from policy_parts import make
from torch import nn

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
