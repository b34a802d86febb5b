"""Envs for the tests of spaces and collectors. No torch here, so that workers start quickly."""

import os
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def note(file, text):
    """Files are how an env in another process shows what it was asked."""
    if file:
        with open(file, "a") as notes:
            notes.write(f"{text}\n")


def notes(file):
    return Path(file).read_text().split() if Path(file).exists() else []


class Walk(gym.Env):
    """Pays 1 a step, and shows its step, id and last action. Env i lasts `lengths[i]` steps."""

    def __init__(self, lengths=(10,), log=None, sleeps=(0,), truncates=False, fault=None):
        self.observation_space = spaces.Box(0, np.inf, (3,))
        self.action_space = spaces.Discrete(2)
        self.lengths, self.log, self.sleeps = lengths, log, sleeps
        self.truncates, self.fault, self.index = truncates, fault, 0

    def shard(self, index, count):
        self.index = index

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.float32([0, self.index, 0]), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.t += 1
        note(self.log, self.index)
        time.sleep(self.sleeps[self.index % len(self.sleeps)])
        if self.fault and (self.index, self.t) == (1, 3):
            self.fail()
        done = self.t == self.lengths[self.index % len(self.lengths)]
        obs = np.float32([self.t, self.index, action])
        info = {"t": self.t, "lock": threading.Lock()}
        return obs, 1.0, done and not self.truncates, done and self.truncates, info

    def fail(self):
        if self.fault == "raise":
            raise RuntimeError("the env broke")
        if self.fault == "exit":
            os._exit(3)
        note("hanging", os.getpid())
        time.sleep(1000)


def walks(num_envs, mode, **kwargs):
    envs = [Walk(**kwargs) for _ in range(num_envs)]
    for index, env in enumerate(envs):
        env.shard(index, num_envs)
    return gym.vector.SyncVectorEnv([lambda env=env: env for env in envs], autoreset_mode=mode)


def _picture(*shape, high=255):
    return spaces.Box(0, high, shape, np.uint8)


class _Custom(spaces.Space):
    def sample(self):
        return self.np_random.random()


_POINT = spaces.Box(-1, 1, (2,))
SPACES = {
    "scalar": spaces.Box(-1, 1, ()),
    "matrix": spaces.Box(-1, 1, (2, 3), np.float64),
    "odd_types": spaces.Tuple(
        spaces.Box(0, 1, (2,), dtype)
        for dtype in (bool, np.int8, np.uint8, np.uint16, np.int32, np.uint64, np.float16)
    ),
    "discrete": spaces.Discrete(3, start=-7, dtype=np.int32),
    "multi_discrete": spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [-2, 5]]),
    "multi_binary": spaces.MultiBinary([2, 3]),
    "nested": spaces.Dict(b=spaces.Tuple([spaces.Discrete(2), _POINT]), a=spaces.Dict(c=_POINT)),
    "image": spaces.Dict(view=_picture(7, 7, 3, high=10), goal=_POINT),
    "sequence": spaces.Sequence(_POINT),
    "sequences": spaces.Dict(
        units=spaces.Sequence(spaces.Dict(at=_POINT, kind=spaces.Discrete(3, start=1)), stack=True),
        pairs=spaces.Sequence(spaces.Tuple([spaces.Discrete(2), _POINT])),
        stacked_pairs=spaces.Sequence(spaces.Tuple([spaces.Discrete(2), _POINT]), stack=True),
    ),
    "text": spaces.Text(4),
    "graph": spaces.Graph(_POINT, None),
    "one_of": spaces.OneOf([spaces.Discrete(2), _POINT]),
    "custom": _Custom(),
    "numbered": spaces.Dict({1: _POINT}),
    "empty": spaces.Dict(),
    "sequence_in_sequence": spaces.Sequence(spaces.Sequence(_POINT)),
}


class TwoSigns(gym.Env):
    """One step. It shows one of two values of its space, and pays for saying which."""

    def __init__(self, space):
        self.observation_space, self.action_space = SPACES[space], spaces.Discrete(2)
        self.observation_space.seed(1)
        self.signs = [self.observation_space.sample()]
        while repr(other := self.observation_space.sample()) == repr(self.signs[0]):
            if space == "empty":
                break
        self.signs.append(other)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return self.signs[self.side], {}

    def step(self, action):
        return self.signs[0], float(action == self.side), True, False, {}


class Forbidding(gym.Env):
    """Forbids options at random, and breaks if it gets one. A forbidden one would pay best."""

    def __init__(self, where="info", actions="discrete", flags=None, late=False):
        self.action_space = {
            "discrete": spaces.Discrete(4, start=2),
            "multi_discrete": spaces.MultiDiscrete([2, 3]),
            "multi_binary": spaces.MultiBinary(3),
        }[actions]
        self.sizes = {"discrete": [4], "multi_discrete": [2, 3], "multi_binary": []}[actions]
        self.observation_space = spaces.Discrete(5)
        if where == "obs":
            mask = spaces.MultiBinary(flags or sum(self.sizes))
            self.observation_space = spaces.Dict(t=self.observation_space, action_mask=mask)
        self.where, self.flags, self.late = where, flags, late

    def observe(self):
        rng = self.np_random
        masks = [rng.permutation(np.arange(n) < rng.integers(1, n)) for n in self.sizes]
        self.mask = tuple(np.int8(mask) for mask in masks) or np.int8(rng.integers(3, size=3))
        if self.where == "obs":
            return {"t": self.t, "action_mask": np.concatenate(self.mask)}, {}
        if self.flags is not None:
            return self.t, {"action_mask": self.flags}
        return self.t, {"action_mask": self.mask[0] if len(self.sizes) == 1 else self.mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        obs, info = self.observe()
        return obs, {} if self.late else info

    def allows(self, action):
        if not self.sizes:
            return all(flag in (2, bit) for flag, bit in zip(self.mask, action, strict=True))
        chosen = np.ravel(action - self.action_space.start)
        return all(mask[index] for mask, index in zip(self.mask, chosen, strict=True))

    def step(self, action):
        assert self.late or self.allows(action), (action, self.mask)
        self.t += 1
        obs, info = self.observe()
        return obs, -1.0, False, self.t == 4, info


class Items(gym.Env):
    """Walks `size` items once. An episode's return is its item's number."""

    def __init__(self, size=7):
        self.observation_space, self.action_space = spaces.Discrete(1), spaces.Discrete(2)
        self.size, self.items = size, iter(range(size))

    def reset(self, *, seed=None, options=None):
        self.item = next(self.items)
        return 0, {}

    def step(self, action):
        return 0, float(self.item), True, False, {}


class SharedItems(Items):
    def shard(self, index, count):
        # Uneven on purpose: the first env has all but one for each of the others.
        self.items = iter(range(count - 1, self.size) if index == 0 else [index - 1])


class Reporting(gym.Env):
    """Two steps an episode. Every other one succeeds, and from the third on it has more to say."""

    def __init__(self, reward=1.0):
        self.observation_space, self.action_space = spaces.Discrete(1), spaces.Discrete(2)
        self.reward, self.episodes = np.array(reward), 0

    def reset(self, *, seed=None, options=None):
        self.episodes, self.t = 1 if seed is not None else self.episodes + 1, 0
        return 0, {}

    def step(self, action):
        self.t += 1
        info = {"is_success": np.bool_(self.episodes % 2 == 0), "t": self.t}
        info |= {"text": "a", "many": np.ones(2), "nan": np.nan}
        if self.episodes > 2:
            info["late"] = {"count": np.float32(self.episodes)}
        return 0, self.reward, self.t == 2, False, info


def difference(rewards):
    return rewards[0] - rewards[1]


class Film(gym.Env):
    """Each frame is filled with a number of its own. It has three lives of two steps."""

    def __init__(self, length=6):
        self.observation_space, self.action_space = _picture(12, 16, 3), spaces.Discrete(2)
        self.length, self.frame = length, 0

    def observe(self):
        self.frame += 1
        return np.full((12, 16, 3), self.frame, np.uint8), {"lives": 3 - self.t // 2}

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.observe()

    def step(self, action):
        self.t += 1
        obs, info = self.observe()
        return obs, 10.0, False, self.t == self.length, info


for _env in (TwoSigns, Forbidding, Items, SharedItems, Reporting, Film):
    gym.register(_env.__name__, _env)
gym.register("Walk", Walk, vector_entry_point=walks)
