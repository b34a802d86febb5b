"""Rewards with known answers, and policies that note what they learn from."""

import torch

from runner.policies import DQN, PPO
from runner.rewards import Reward

seen = []


class Position(Reward):
    """Pays the next observation, which toys.Counter has as its count of steps."""

    def forward(self, batch):
        return batch.next_obs[:, 0]


class Column(Reward):
    def forward(self, batch):
        return batch.next_obs


class Broken(Reward):
    def forward(self, batch):
        return batch.next_obs[:, 0] * torch.nan


class Meddling(Reward):
    def forward(self, batch):
        batch.terminated.fill_(True)
        return 0 * batch.next_obs.sub_(100)[:, 0]


class Unnamed(Position):
    def update(self, batch, noise):
        return self(batch).mean()


class NotingGoals(Reward):
    def forward(self, batch):
        return torch.zeros(len(batch.action))

    def update(self, batch, noise):
        seen.append(batch.next_obs)
        return {}


class Counting(Position):
    """Keeps state in Python, and draws from its noise."""

    def __init__(self, *spaces, **settings):
        super().__init__(*spaces, **settings)
        self.calls, self.drift = 0, torch.zeros(())

    def forward(self, batch):
        return self.calls * super().forward(batch) + self.drift

    def update(self, batch, noise):
        self.calls += 1
        return {"drift": self.drift.add_(noise.normal())}


class Watching(Position):
    needs_dataset = True

    def update(self, batch, noise):
        seen.append(batch)
        return {}


class NotingDQN(DQN):
    def update(self, batch, noise):
        obs = getattr(batch.obs, "current", batch.obs)  # a memory wraps it
        seen.append((obs[:, 0].tolist(), batch.reward.tolist(), batch.discount.tolist()))
        return super().update(batch, noise)


class NotingPPO(PPO):
    def learn(self, rollout):
        seen.append(rollout.rows.copy())
        super().learn(rollout)
