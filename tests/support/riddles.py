"""Envs that need memory, or actions with parts. `env=riddles:NAME` finds them."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Recall(gym.Env):
    """Shows a sign, and after a few steps pays 1 for giving it back. A guess earns 0.5 at best.

    With `varies`, episodes differ in length, some are truncated, and each step has noise and pay.
    """

    def __init__(self, actions="discrete", delay=3, varies=False, pixels=False):
        self.action_space = spaces.Discrete(2) if actions == "discrete" else spaces.Box(-1, 1, (1,))
        self.observation_space = spaces.Box(-1, 1, (3,))
        if pixels:
            screen = spaces.Box(0, 255, (32, 32), np.uint8)
            self.observation_space = spaces.Dict(signs=self.observation_space, screen=screen)
        self.delay, self.varies, self.pixels = delay, varies, pixels

    def observe(self):
        noise = self.np_random.uniform(-1, 1) * self.varies
        signs = np.float32([self.sign * (self.t == 0), self.t == self.length, noise])
        if not self.pixels:
            return signs
        return {"signs": signs, "screen": self.np_random.integers(256, size=(32, 32), dtype="u1")}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.t = self.np_random.choice([-1, 1]), 0
        self.length = int(self.np_random.integers(self.delay + 1)) if self.varies else self.delay
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        said = 2 * action - 1 if isinstance(self.action_space, spaces.Discrete) else action[0]
        ends, self.t = self.t == self.length, self.t + 1
        reward = ends * (1 - abs(said - self.sign) / 2) + self.varies * self.np_random.normal()
        cut = bool(ends and self.varies and self.np_random.random() < 0.5)
        return self.observe(), float(reward), ends and not cut, cut, {}


class Hint(gym.Env):
    """The first step's reward is the only sign of which action pays 1 at the second."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.right, self.t = int(self.np_random.integers(2)), 0
        return 0, {}

    def step(self, action):
        self.t += 1
        if self.t == 1:
            return 1, 2.0 * self.right - 1, False, False, {}
        return 2, float(action == self.right) - (2 * self.right - 1), True, False, {}


class Secret(Recall):
    """Its entry `state` always shows the sign, which `sensor` gives with noise."""

    def __init__(self, actions="discrete", mask_in_info=False):
        super().__init__(actions)
        sign = spaces.Box(-9, 9, (1,))
        hidden = spaces.Dict(sign=sign, time=spaces.Discrete(5))
        self.observation_space, self.masks = spaces.Dict(sensor=sign, state=hidden), mask_in_info

    def observe(self):
        hidden = {"sign": np.float32([self.sign]), "time": self.t}
        return {"sensor": np.float32([self.sign + self.np_random.normal()]), "state": hidden}

    def reset(self, **kwargs):
        return super().reset(**kwargs)[0], {"action_mask": [1, 1]} if self.masks else {}


ORDERS = {
    "mixed": (
        spaces.Dict(tool=spaces.Discrete(3, start=5), force=spaces.Box(0, 4, (1,))),
        ({"tool": 5, "force": [1]}, {"tool": 7, "force": [3]}),
    ),
    "nested": (
        spaces.Tuple(
            [
                spaces.Box(0, 4, (), np.float64),
                spaces.Dict(lamp=spaces.MultiBinary(1), gear=spaces.MultiDiscrete([2], np.int8)),
            ]
        ),
        ((1, {"lamp": [0], "gear": [1]}), (3, {"lamp": [1], "gear": [0]})),
    ),
    "boxes": (
        spaces.Dict(turn=spaces.Box(-4, 0, (1, 1)), arm=spaces.Tuple([spaces.Box(0, 4, (1,))])),
        ({"turn": [[-1]], "arm": ([1],)}, {"turn": [[-3]], "arm": ([3],)}),
    ),
    "choices": (
        spaces.Dict(tool=spaces.Discrete(3, start=5), lamps=spaces.MultiBinary(2)),
        ({"tool": 5, "lamps": [1, 0]}, {"tool": 7, "lamps": [0, 1]}),
    ),
    "multi": (spaces.MultiDiscrete([[3, 2]], start=[[1, -1]]), ([[3, -1]], [[1, 0]])),
}


def miss(space, action, right):
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys = space if isinstance(space, spaces.Dict) else range(len(space))
        return sum(miss(space[key], action[key], right[key]) for key in keys)
    gaps = np.subtract(action, right)
    return float((gaps**2).sum() if isinstance(space, spaces.Box) else gaps.any())


class Order(gym.Env):
    """The observation says which action is right in all its parts, and the best return is 1.

    With `masked`, the info's mask forbids tool 6.
    """

    def __init__(self, actions="mixed", length=1, masked=False):
        self.observation_space = spaces.Box(-1, 1, (1,))
        (self.action_space, self.right), self.length, self.masked = ORDERS[actions], length, masked

    def observe(self):
        self.side = int(self.np_random.integers(2))
        info = {"action_mask": {"tool": np.int8([1, 0, 1])}} if self.masked else {}
        return np.float32([2 * self.side - 1]), info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe()

    def step(self, action):
        assert self.action_space.contains(action), action
        assert not (self.masked and action["tool"] == 6)
        reward, self.t = 1 - miss(self.action_space, action, self.right[self.side]), self.t + 1
        obs, info = self.observe()
        return obs, reward / self.length, self.t == self.length, False, info


for _env in (Recall, Hint, Secret, Order):

    def _vector(num_envs, _make=_env, **kwargs):
        return gym.vector.SyncVectorEnv([lambda: _make(**kwargs)] * num_envs)

    gym.register(_env.__name__, _env, vector_entry_point=_vector)
