"""Envs and callbacks for splits, goals and curricula. `env=studies:NAME` finds the envs."""

import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces

LEVER = (
    "env=studies:Lever policy=ppo policy.hidden_sizes=[16] engine.mode=eager policy.lr=0.02 "
    "trainer.total_steps=192 trainer.step_per_collect=32 trainer.step_per_epoch=64"
)


class Lever(gym.Env):
    """One step, which pays for the action `pays`. Its `cost` is that of action 1."""

    def __init__(self, pays=1, bound=1.0, size=1, tariff=None):
        self.observation_space = spaces.Box(-bound, bound, (size,))
        self.action_space = spaces.Discrete(2)
        self.pays, self.tariff = pays, tariff or {"base": 0, "rate": 1}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, self.observation_space.shape).astype("f"), {}

    def step(self, action):
        cost = self.tariff["base"] + self.tariff["rate"] * action
        info = {"cost": cost, "is_success": action == self.pays}
        return (
            np.zeros(self.observation_space.shape, "f"),
            float(action == self.pays),
            True,
            False,
            info,
        )


class Hill(gym.Env):
    """Its `level` and its `wind` are in each observation and each reward."""

    def __init__(self, level=-1, length=7):
        self.observation_space = spaces.Box(-np.inf, np.inf, (3,))
        self.action_space = spaces.Discrete(2)
        self.level, self.length, self.wind = level, length, 0.0

    def observe(self):
        return np.float32([self.level, self.wind, self.height])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.height = 0, self.np_random.normal() + self.level
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        self.height += action - self.wind * self.np_random.random()
        info = {"level": self.level, "is_success": True}
        return self.observe(), self.height + self.level, self.t == self.length, False, info

    def blow(self, more, *, times=1):
        self.wind += more * times
        return self.wind

    def draw_wind(self, most):
        self.wind = most * self.np_random.random()


class SavedHill(Hill):
    """It saves its episode, and leaves out what is set from outside."""

    def state_dict(self):
        return {"t": self.t, "height": self.height}

    def load_state_dict(self, state):
        self.t, self.height = state["t"], state["height"]


class ShortHill(Hill):
    """It runs out after three episodes, and so is made anew."""

    resets = 0

    def reset(self, *, seed=None, options=None):
        self.resets += 1
        if self.resets > 3:
            raise StopIteration
        return super().reset(seed=seed)


class Promotes:
    """Raises the level by 1 after each test that mostly succeeds."""

    def __init__(self):
        self.level = 0

    def after_test(self, run, summary):
        if summary.success_rate > 0.8:
            self.level += 1
            run.envs.set("level", self.level)


class Gusts:
    """Calls a method whose effects add up, in the middle of episodes too."""

    def __init__(self, every=11):
        self.every, self.collects = every, 0

    def before_collect(self, run):
        self.collects += 1
        if self.collects % self.every == 0:
            run.log("wind", sum(run.envs.call("blow", 0.01, times=2)))


class Weather:
    """Has each env draw its own wind after each test, so also before its first reset."""

    def after_test(self, run, summary):
        run.envs.call("draw_wind", 2)


class Clock:
    """Stands in for the time module in the loop and its clock. Only `Takes` moves it."""

    now = 0.0

    @classmethod
    def perf_counter(cls):
        return cls.now


class Takes:
    """Lets each step take so many of the Clock's seconds."""

    def __init__(self, seconds):
        self.seconds = seconds

    def on_step(self, step):
        Clock.now += self.seconds


class Dawdles:
    """Makes training slow, until the file `hurry` appears."""

    def before_collect(self, run):
        if not (run.path / "hurry").exists():
            time.sleep(0.05)


for _env in (Lever, Hill, SavedHill, ShortHill):
    gym.register(_env.__name__, _env)
