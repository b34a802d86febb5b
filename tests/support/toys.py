"""Tiny envs, wrappers and callbacks with known answers. `env=toys:NAME` finds the envs."""

import os
import signal
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from torch import nn

made = []  # every Counter of this process, in order: training envs first, and then test envs


class Counter(gym.Env):
    """Pays `reward` a step, ends after `length` steps, and counts the calls that it gets."""

    def __init__(self, length=10, reward=1.0, truncates=False, box=None, nan_at=None, fail_at=None):
        self.observation_space = spaces.Box(0, np.inf, (1,))
        self.action_space = spaces.Box(*np.float32(box)) if box else spaces.Discrete(2)
        self.length, self.reward, self.truncates = length, reward, truncates
        self.nan_at, self.fail_at = nan_at, fail_at
        self.steps = self.resets = self.t = 0
        self.seeds, self.actions = [], []
        made.append(self)

    def observe(self):
        return np.float32([self.t])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.resets, self.t = self.resets + 1, 0
        self.seeds += [] if seed is None else [seed]
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.steps, self.t = self.steps + 1, self.t + 1
        self.actions.append(action)
        if self.steps == self.fail_at:
            raise RuntimeError("the env broke")
        reward = np.nan if self.steps == self.nan_at else self.reward
        done = self.t == self.length
        return self.observe(), reward, done and not self.truncates, done and self.truncates, {}


class Constant(Counter):
    def observe(self):
        return np.float32([1])


class Unrepeatable(Counter):
    """Its observations hold noise that no seed controls."""

    def observe(self):
        return np.float32([self.t + np.random.default_rng().random() / 2])


class Saving(Unrepeatable):
    def state_dict(self):
        return {"t": self.t}

    def load_state_dict(self, state):
        self.t = state["t"]


class Bandit(gym.Env):
    """One step. The observation says which action is right, and the best return is 1."""

    def __init__(self, actions="discrete"):
        self.observation_space = spaces.Box(-1, 1, (1,))
        self.action_space = {
            "discrete": spaces.Discrete(3, start=5),
            "box": spaces.Box(0, 4, (1,)),
            "multi_discrete": spaces.MultiDiscrete([3, 2]),
            "multi_binary": spaces.MultiBinary(2),
        }[actions]
        self.right = {
            "discrete": (5, 7),
            "box": ([1], [3]),
            "multi_discrete": ([2, 0], [0, 1]),
            "multi_binary": ([1, 0], [0, 1]),
        }[actions]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return np.float32([2 * self.side - 1]), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        miss = np.abs(np.subtract(action, self.right[self.side])).sum()
        reward = 1 - miss**2 if isinstance(self.action_space, spaces.Box) else miss == 0
        return np.float32([0]), float(reward), True, False, {}


class Lives(gym.Wrapper):
    """Ends an episode every `life` steps. The next one carries on, unless the env has ended."""

    def __init__(self, env, life):
        super().__init__(env)
        self.life, self.lived, self.obs = life, 0, None

    def reset(self, *, seed=None, options=None):
        self.lived = 0
        if self.obs is None or seed is not None:
            self.obs, _ = self.env.reset(seed=seed)
        return self.obs, {}

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.lived += 1
        self.obs = None if terminated or truncated else obs
        return obs, reward, terminated or self.lived == self.life, truncated, info


class Spy:
    """Notes each hook's calls, and keeps the run for a test to look into."""

    instances: ClassVar = []

    def __init__(self):
        self.calls, self.rows = [], []
        Spy.instances.append(self)

    def before_collect(self, run):
        self.run = run
        self.calls.append(("collect", run.epoch, run.env_step))

    def on_step(self, step):
        self.rows += list(zip(step.env_ids, step.rows.copy(), strict=True))

    def before_test(self, run):
        self.run = run
        self.calls.append(("test", run.epoch, run.env_step))

    def on_best(self, run, test_return):
        self.calls.append(("best", run.env_step, test_return))

    def on_checkpoint(self, run, path):
        self.run = run
        self.calls.append(("checkpoint", run.env_step, path.exists()))


class Signal:
    """Signals its own process at a step, once for each run folder."""

    def __init__(self, at, name="SIGINT"):
        self.at, self.name = at, name

    def should_stop(self, run):
        sent = run.path / "signalled"
        if (run.env_step or run.gradient_step) >= self.at and not sent.exists():
            sent.touch()
            os.kill(os.getpid(), signal.Signals[self.name])
        return False


class DropoutEncoder(nn.Sequential):
    def __init__(self, observation_space, size=8):
        inputs = observation_space.shape[0]
        super().__init__(nn.Linear(inputs, size), nn.BatchNorm1d(size), nn.GELU(), nn.Dropout(0.3))


for _env in (Counter, Constant, Unrepeatable, Saving, Bandit):
    gym.register(_env.__name__, _env)
