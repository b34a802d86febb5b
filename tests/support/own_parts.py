"""A user's policies that store extra fields and bring samplers, from the public names alone."""

import numpy as np
import torch

from runner.data import Sampler
from runner.policies import DQN, PPO, Act


class Sweeping(Sampler):
    """Takes half of each batch from a cursor that walks the buffer, and draws the rest."""

    def __init__(self, buffer, batch_size):
        super().__init__(buffer, batch_size)
        self.cursor = 0

    def draw(self, rng):
        super().draw(rng)
        rows, half = self.indices(), len(self.sample.indices) // 2
        rng.shuffle(rows)
        self.sample.indices[:half] = rows[(self.cursor + np.arange(half)) % len(rows)]
        self.cursor += half

    def read(self, gamma, n_step):
        super().read(gamma, n_step)
        self.sample.rows["reward"] *= 2
        self.sample.weight *= 0.5  # of a weight that starts at 1 each time


def mark(obs):
    """Two numbers that tell one observation from another."""
    flat = obs.flatten(1).float()
    return torch.stack([flat[:, 0], flat.amax(1)], 1)


class Marking:
    """Stores a mark of the observation, and reports how far a batch's marks are from its rows."""

    extra_fields = {"mark": [-7.0, -7.0], "chosen": False}  # noqa: RUF012

    def act(self, obs, noise):
        action, _ = super().act(obs, noise)
        return Act(action, extras={"mark": mark(obs), "chosen": action >= 0})

    def update(self, batch, noise):
        chosen = batch.extras["chosen"].float()
        expected = torch.where(chosen[:, None] > 0, mark(batch.obs), -7.0)
        losses = {"chosen": chosen.mean(), "off": (batch.extras["mark"] - expected).abs().sum()}
        return super().update(self.weighted(batch, chosen), noise) | losses


class MarkingDQN(Marking, DQN):
    def make_sampler(self, buffer, batch_size):
        self.sampler = Sweeping(buffer, batch_size)
        return self.sampler

    def weighted(self, batch, chosen):
        return batch._replace(weight=batch.weight * (1 + chosen))

    def update(self, batch, noise):
        return super().update(batch, noise) | {
            "reward": batch.reward.mean(),
            "weight": batch.weight.mean(),
        }


class MarkingPPO(Marking, PPO):
    make_sampler = MarkingDQN.make_sampler

    def weighted(self, batch, chosen):
        return batch


class Careless(DQN):
    """Makes the one mistake that it is asked for."""

    def __init__(self, *spaces, mistake, **settings):
        super().__init__(*spaces, **settings)
        self.mistake = mistake
        declared = {"undeclared": {}, "text": {"q": "none"}, "whole": {"q": 0}}
        self.extra_fields = declared.get(mistake, {"q": 0.0})

    def act(self, obs, noise):
        q = {"column": obs[:, :1]}.get(self.mistake, obs[:, 0])
        action = super().act(obs, noise).action
        if self.mistake == "positional" and noise:
            return Act(action, {"q": q})
        return Act(action, extras={"missing": {}, "number": {"q": 1.0}}.get(self.mistake, {"q": q}))

    def make_sampler(self, buffer, batch_size):
        mistake = self.mistake

        class Own(Sampler):
            def read(self, gamma, n_step):
                if mistake != "unread":
                    super().read(gamma, n_step)

            def draw(self, rng):
                if mistake == "returns":
                    return rng.choice(self.indices(), batch_size)
                super().draw(rng)
                if mistake == "empty":
                    self.sample.indices[0] = len(self.buffer)
                elif mistake == "anywhere":
                    self.sample.indices[:] = rng.choice(self.buffer.indices(), batch_size)
                elif mistake == "rebinds":
                    self.sample.weight = self.sample.weight * 2
                return None

        return Own if mistake == "class" else Own(buffer, batch_size)
