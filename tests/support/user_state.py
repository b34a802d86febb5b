"""Envs, wrappers and callbacks that keep state in the ways that users do."""

import collections
import dataclasses
import random
import signal
import socket

import gymnasium as gym
import numpy as np
from gymnasium import spaces

WEATHER = np.random.default_rng(0)


class Drift(gym.Env):
    """A noisy walk along a line. `source` is the generator that it draws from."""

    action_space = spaces.Discrete(3)

    def __init__(self, source="own", ordered=False, url=None):
        self.observation_space = spaces.Dict(place=spaces.Box(-np.inf, np.inf, (1,)))
        self.source, self.mapping = source, collections.OrderedDict if ordered else dict
        assert url is None or ":hunter2@" in url, "the database wants its password"

    def noise(self):
        if self.source == "torch":
            import torch

            return torch.rand(()).item() - 0.5
        sources = {"own": self.np_random, "numpy": np.random, "python": random, "module": WEATHER}
        return sources[self.source].random() - 0.5

    def observe(self):
        return self.mapping(place=np.float32([self.place]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.age = self.noise(), 0
        return self.observe(), {}

    def step(self, action):
        self.place += (int(action) - 1) / 5 + self.noise() / 10
        self.age += 1
        return self.observe(), -abs(self.place), False, self.age == 17, {}


class SavedDrift(Drift):
    def state_dict(self):
        return {"place": self.place, "age": self.age}

    def load_state_dict(self, state):
        vars(self).update(state)


class Hardening(Drift):
    """Its count of episodes shows only from the eighth on, in tests from the third."""

    def __init__(self):
        super().__init__()
        self.episodes = 0

    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(action)
        self.episodes += truncated
        return (
            obs,
            reward * (1 + (self.episodes > 6)) - (self.episodes == 3),
            terminated,
            truncated,
            info,
        )


class Connected(Drift):
    def __init__(self):
        super().__init__()
        self.line = socket.socket()  # never connected

    def close(self):
        self.line.close()


class Novelty(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.visits = collections.defaultdict(int)

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        self.visits[cell := (int(action), round(float(reward), 1))] += 1
        return obs, reward + 1 / self.visits[cell], *rest


class Shaky(gym.RewardWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.legacy, self.python = np.random.RandomState(0), random.Random(0)

    def reward(self, reward):
        return reward + (self.legacy.randn() + self.python.gauss()) / 10


@dataclasses.dataclass(slots=True)
class Average:
    value: float = 0.0


class Centred(gym.RewardWrapper):
    """Keeps an object of its own, which it makes late, and another in a closure."""

    def __init__(self, env):
        super().__init__(env)
        self.average, count = None, 0

        def tick():
            nonlocal count
            return (count := count + 1)

        self.tick = tick

    def reward(self, reward):
        self.average = self.average or Average()
        self.average.value += (reward - self.average.value) / self.tick()
        return reward - self.average.value


class Slips(gym.ActionWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.action_space = spaces.Discrete(env.action_space.n, seed=0)

    def action(self, action):
        return self.action_space.sample() if self.np_random.random() < 0.3 else action


class Streamed(gym.RewardWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.bonuses = (n % 5 for n in range(10**9))

    def reward(self, reward):
        return reward + next(self.bonuses)


class SetsRate:
    def before_collect(self, run):
        if run.env_step == 30:
            run.policy.lr.value.fill_(0.01)


class PaysPerCheckpoint:
    def __init__(self):
        self.count = 0

    def on_checkpoint(self, run, path):
        self.count += 1

    def on_step(self, step):
        step.rows["reward"] += self.count / 10

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


class Plateau:
    """It has no state_dict, and keeps a part of the policy from the start."""

    def __init__(self):
        self.bests, self.rate = [], None

    def on_best(self, run, test_return):
        self.bests.append(test_return)

    def before_test(self, run):
        self.rate = self.rate or run.policy.lr
        self.rate.value.mul_(0.9 ** len(self.bests))
        run.log("bests", len(self.bests))


class Settings(dict):
    __getattr__ = dict.__getitem__


class History(list):
    total = 0


def turn(turns=[0]):  # noqa: B006
    turns[0] += 1
    turn.calls = getattr(turn, "calls", 0) + 1
    return turns[0] + turn.calls


class Scattered:
    """It keeps counts in the less usual places, and views of memory that it takes late."""

    class Totals:
        steps = 0

    def __init__(self):
        self.settings, self.history = Settings(decay=0.99), History()
        self.grid, self.weights = np.zeros((3, 40)), None

    def before_collect(self, run):
        self.weights = self.weights or [p.data for p in run.policy.q.parameters()]
        for weight in self.weights:
            weight.mul_(self.settings.decay)
        if run.env_step % 50 == 0:
            self.row = self.grid[run.env_step // 50 % 3]

    def on_step(self, step):
        import late_settings

        late_settings.GAIN *= 0.99
        self.row += 1
        self.history.total += 1
        Scattered.Totals.steps += 1
        counts = turn() + self.history.total + self.Totals.steps + self.grid.sum()
        step.rows["reward"] += late_settings.GAIN * counts / 1000


class ClipsGradients:
    def before_collect(self, run):
        if run.env_step == 0:
            next(run.policy.q.parameters()).register_hook(lambda grad: grad.clamp(-0.01, 0.01))


class DiesInFirstTest:
    def before_test(self, run):
        if not (note := run.path / "died").exists():
            note.touch()
            signal.raise_signal(signal.SIGKILL)


for _env in (Drift, SavedDrift, Hardening, Connected):
    gym.register(_env.__name__, _env)
