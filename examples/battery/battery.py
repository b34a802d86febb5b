"""A battery that trades power by the hour. `python battery.py` makes its prices."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

CAPACITY = 3  # MWh
WEAR = 50.0  # euros for each MWh that is bought
SPLITS = {"train": slice(0, 600), "val": slice(600, 700), "test": slice(700, 800)}


class Battery(gym.Env):
    """An episode is a day. Each hour, the battery sells 1 MWh (-1), waits (0) or buys 1 MWh (1)."""

    def __init__(self, prices, split):
        self.days = np.loadtxt(prices, delimiter=",", skiprows=1)[SPLITS[split]]
        self.held_out = None if split == "train" else iter(self.days)
        self.wear = WEAR  # a curriculum sets this attribute
        self.observation_space = spaces.Box(-np.inf, np.inf, (4,))
        self.action_space = spaces.Discrete(3, start=-1)

    def shard(self, index, count):
        """Several test envs share the held-out days, so that each day is played once."""
        if self.held_out:
            self.held_out = iter(self.days[index::count])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        # After the last held-out day, `next` raises StopIteration, which ends the test.
        self.prices = next(self.held_out) if self.held_out else self.np_random.choice(self.days)
        self.hour, self.charge, self.profit, self.bought = 0, 0, 0.0, 0
        return self.observe(), {}

    def step(self, action):
        possible = 0 <= self.charge + action <= CAPACITY
        order = int(action) if possible else 0
        euros = -order * self.prices[self.hour] - self.wear * (order == 1)
        self.hour += 1
        self.charge += order
        self.profit += euros
        self.bought += order == 1
        reward = euros / 100 - 0.05 * (not possible)  # the fine teaches, and costs no money
        info = {"profit": self.profit, "cycles": self.bought / CAPACITY}
        return self.observe(), reward, self.hour == 24, False, info

    def observe(self):
        """The hour, the charge, the price now, and the mean price of the day so far."""
        seen = self.prices[: self.hour + 1]
        return np.array([self.hour, self.charge, seen[-1], seen.mean()], np.float32)


gym.register("Battery-v0", Battery)


def make_prices(days=800):
    """Euros per MWh: a level for each day, two peaks, a dip if it is sunny, noise and spikes."""
    rng, hours = np.random.default_rng(0), np.arange(24)

    def bump(hour, width, most):
        return rng.uniform(0, most, (days, 1)) * np.exp(-(((hours - hour) / width) ** 2))

    shape = bump(8, 2, 70) - bump(13, 3, 60) + bump(19, 2.5, 110)
    spikes = rng.exponential(60, (days, 24)) * (rng.random((days, 24)) < 0.05)
    return rng.normal(70, 10, (days, 1)) + shape + rng.normal(0, 20, (days, 24)) + spikes


def best_orders(prices):
    """The most profitable orders for a day whose prices are all known, by dynamic programming."""
    best = {0: (0.0, ())}  # for each charge, the highest profit so far and its orders
    for price in prices:
        options = [
            (profit - order * price - WEAR * (order == 1), charge + order, (*orders, order))
            for charge, (profit, orders) in best.items()
            for order in (-1, 0, 1)
            if 0 <= charge + order <= CAPACITY
        ]
        best = {charge: (profit, orders) for profit, charge, orders in sorted(options)}
    return np.array(max(best.values())[1])


def mean_profit(days, orders):
    return np.mean(np.sum(-orders * days - WEAR * (orders == 1), axis=-1))


if __name__ == "__main__":
    table = make_prices().round(2)
    header = ",".join(f"{hour:02}:00" for hour in range(24))
    np.savetxt("prices.csv", table, fmt="%.2f", delimiter=",", header=header, comments="")
    timetable = best_orders(table[SPLITS["train"]].mean(axis=0))
    print("Wrote prices.csv. Mean profit in euros a day:")
    print("split  days  timetable  hindsight")
    for split, rows in SPLITS.items():
        days = table[rows]
        fixed = mean_profit(days, timetable)
        perfect = mean_profit(days, np.array([best_orders(day) for day in days]))
        print(f"{split:5} {len(days):5} {fixed:10.1f} {perfect:10.1f}")
