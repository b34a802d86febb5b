"""What a user would type into a notebook, and a stand-in for its `__main__`."""

ENV = """
import collections, dataclasses, enum, functools
import gymnasium as gym
import numpy as np
import pandas as pd

PAY = 1.0
PRICES = pd.DataFrame({"price": np.arange(5.0), "day": list("abcde")})
DAYS = {"mon", "tue", "wed", "thu"}
rng = np.random.default_rng(0)

class Phase(enum.Enum):
    DAY = 1

@dataclasses.dataclass
class Trade:
    price: float = 0.0

Point = collections.namedtuple("Point", "x")

@functools.cache
def bonus(t):
    return t and bonus(t - 1)

class Shop(gym.Env[np.ndarray, int]):
    action_space = gym.spaces.Discrete(2)

    def __init__(self, scale=1):
        super().__init__()
        self.observation_space = gym.spaces.Box(0, 9, (1,))
        self.scale, self.trades = scale, []

    @functools.cached_property
    def length(self):
        return len(DAYS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.float32([0]), {}

    def step(self, action):
        self.t += 1
        trade = Trade(float(PRICES["price"][self.t]))
        self.trades.append((trade, Point(rng.random())))
        assert dataclasses.asdict(trade) and Phase.DAY.value and not bonus(self.t)
        info = {"trade": trade, "luck": self.trades[-1][1].x}
        return np.float32([trade.price]), PAY * self.scale, self.t == self.length, False, info
"""

QUICK = {
    "policy": "dqn",
    "policy.hidden_sizes": [8],
    "tracker": [],
    "device": "cpu",
    "engine.mode": "eager",
    "trainer": {"total_steps": 40, "warmup_steps": 20, "step_per_epoch": 20, "episode_per_test": 1},
}


def run_cells(*cells, names=None):
    """Return the variables that the cells leave."""
    names = {"__name__": "__main__"} if names is None else names
    for cell in cells:
        exec(compile(cell, "<cell>", "exec", dont_inherit=True), names)
    return names
