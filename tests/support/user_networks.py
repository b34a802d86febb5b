"""Encoders, policies and callbacks as users write them, the unusual ones above all."""

import itertools
import os
import random
import time

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F  # noqa: N812
from omegaconf import OmegaConf
from torch import nn
from torch.utils.checkpoint import checkpoint

from runner.policies import DQN, PPO, SAC, Act

GAIN = 1.0
JITTER = np.random.default_rng(0)


class Base(nn.Module):
    """A linear layer, with a `change` of its features."""

    shared_gain = 1.0

    def __init__(self, space):
        super().__init__()
        self.linear = nn.Linear(space.shape[0], 8)
        self.options, self.flag = {"gain": 1.0}, False
        self.prepare()

    def prepare(self):
        pass

    def change(self, x):
        return x * self.options["gain"] * self.shared_gain * GAIN * (0.5 if self.flag else 1)

    def forward(self, obs):
        return self.change(self.linear(obs))


class Listed(Base):
    def change(self, x):
        return x + torch.tensor([[row[0].cos()] for row in x.detach()])


class OldStyleListed(Base):
    def change(self, x):
        return x + torch.Tensor([x.detach().mean()])


class Rarely(Base):
    def change(self, x):
        return -x if self.training and random.random() < 0.01 else x


class OwnGenerator(Base):
    def prepare(self):
        self.rng = np.random.RandomState(0)

    def change(self, x):
        return -x if self.rng.rand() < 0.01 else x


class GlobalGenerator(Base):
    def change(self, x):
        return x * (JITTER.random() < 2)


class Clocked(Base):
    def change(self, x):
        return x if time.time() > 0 else -x


class Configured(Base):
    def change(self, x):
        return x * float(os.environ.get("GAIN_OF_THE_TEST", 1))


class CountsInDict(Base):
    def change(self, x):
        self.options["calls"] = self.options.get("calls", 0) + 1
        return x if self.options["calls"] < 50 else -x


class CountsByIterator(Base):
    def prepare(self):
        self.turns = itertools.count()

    def change(self, x):
        return x if next(self.turns) >= 0 else -x


class WritesToNumpy(Base):
    def prepare(self):
        self.total = np.zeros(8, np.float32)

    def change(self, x):
        total = torch.from_numpy(self.total)
        total.add_(0.01 * x.detach().mean(0))
        return x + total


class Recomputed(Base):
    def change(self, x):
        return checkpoint(lambda y: F.dropout(y, 0.5, self.training).tanh(), x, use_reentrant=False)


class Reseeds(Base):
    def change(self, x):
        return x + torch.randn(8, generator=torch.Generator().manual_seed(0))


class Swallows(Base):
    def change(self, x):
        try:
            return x / (1 + x.abs().max().item())
        except Exception:
            return x


class Padded(Base):
    """Outside training, torch's fast path zeroes the padded tokens."""

    def prepare(self):
        layer = nn.TransformerEncoderLayer(2, 2, 4, 0.0, batch_first=True)
        self.blocks = nn.TransformerEncoder(layer, 1)

    def change(self, x):
        padding = (torch.arange(4) > 1).expand(len(x), -1)
        return self.blocks(x.view(-1, 4, 2), src_key_padding_mask=padding).flatten(1)


class MaxNorm(Base):
    def forward(self, obs):
        self.linear.weight.data = self.linear.weight.data.renorm(2, 0, 0.1)
        return self.linear(obs)


class Products(Base):
    def change(self, x):
        return x.sigmoid().cumprod(-1)


class Binned(Base):
    def change(self, x):
        whole = (x * 9).long()
        return torch.cat(
            [x, F.one_hot(whole.abs() % 3, 3).flatten(1), whole // (whole.abs() + 1)], 1
        )


class Transposed(Base):
    def change(self, x):
        return F.layer_norm(x.view(-1, 2, 4).mT, (2,), eps=0.1).view(len(x), -1)


class Masked(Base):
    def prepare(self):
        self.register_buffer("mask", torch.full((4, 4), -torch.inf).triu(1))

    def change(self, x):
        tokens = x.view(-1, 4, 2)
        return ((tokens @ tokens.mT + self.mask).softmax(-1) @ tokens).flatten(1)


class Pretrained(Base):
    """Its own train() keeps one norm frozen, and as many do, returns nothing."""

    def prepare(self):
        self.frozen = nn.BatchNorm1d(8).requires_grad_(False)
        self.live = nn.BatchNorm1d(8)

    def train(self, mode=True):
        super().train(mode)
        self.frozen.eval()

    def change(self, x):
        return self.frozen(x) + self.live(x)


class Indirect(Base):
    """It reads values in ways that no name in its code shows, and has other libraries' objects."""

    def prepare(self):
        self.gain_0, self.table = 1.0, np.ones(20_000)
        self.config, self.frame = OmegaConf.create({"a": {"b": 1.0}}), pd.DataFrame({"a": [1, 2]})

    def change(self, x):
        import user_networks

        gain = getattr(self, f"gain_{len(self.options) - 1}") * float(self.table[0])
        return x * gain * self.config.a.b * user_networks.GAIN


def halve(module, inputs, output):
    return output / 2


def shrink(encoder):
    for parameter in encoder.parameters():
        parameter.data = parameter.data / 2


def swap(encoder):
    encoder.backup = encoder.linear.weight.data
    encoder.linear.weight.data = torch.zeros_like(encoder.backup)


def set_global(value):
    global GAIN
    GAIN = value


CHANGES = {
    "dict": lambda encoder: encoder.options.update(gain=0.0),
    "freeze": lambda encoder: encoder.requires_grad_(False),
    "hook": lambda encoder: encoder.register_forward_hook(halve),
    "flag": lambda encoder: setattr(encoder, "flag", True),
    "unflag": lambda encoder: setattr(encoder, "flag", False),
    "unread": lambda encoder: setattr(encoder, "note_to_self", 1),
    "computed": lambda encoder: setattr(encoder, "gain_0", 1.5 - encoder.gain_0),
    "table": lambda encoder: np.negative(encoder.table, out=encoder.table),
    "shrink": shrink,
    "swap": swap,
    "replace": lambda encoder: setattr(encoder, "linear", nn.Linear(4, 8)),
    "thaw": lambda encoder: encoder.requires_grad_(True),
}
# These need no handle on the policy.
FROM_AFAR = {
    "global": lambda: set_global(0.5),
    "unglobal": lambda: set_global(1.0),
    "class": lambda: setattr(Base, "shared_gain", 0.5),
    "unclass": lambda: setattr(Base, "shared_gain", 1.0),
}


class Meddles:
    """Makes a change at step 70, and perhaps another at 75."""

    def __init__(self, first, second=None):
        self.changes = {70: first, 75: second}

    def before_collect(self, run):
        if (name := self.changes.get(run.env_step)) in FROM_AFAR:
            FROM_AFAR[name]()
        elif name:
            CHANGES[name](run.policy.q.encoder)


class Annealing(PPO):
    """Its own control flow changes a float that its update reads."""

    weight = 1.0

    def advantage(self, batch):
        return self.weight * batch.advantage

    def learn_pass(self, rollout):
        self.weight = 0.5 if self.weight == 1 else 1.0
        return super().learn_pass(rollout)


class ColumnLoss(DQN):
    def loss(self, batch, noise):
        error = self.q(batch.obs).gather(1, batch.action[:, None]) - self.td_target(batch)
        return error.square().mean(1), error.abs().mean(1)


class ColumnCritic(SAC):
    def update_critics(self, batch, noise):
        loss = F.mse_loss(self.critics(batch.obs, batch.action)[0], self.td_target(batch, noise))
        self.critic_optimizer.step(loss)
        return {"critic": loss}


class Pairwise(DQN):
    """Its squares are meant: all pairs of rows, and a layer as wide as the batch is long."""

    def loss(self, batch, noise):
        losses, errors = super().loss(batch, noise)
        spread = (errors[:, None] - errors).abs().mean(1)
        return losses + spread + (errors[:, None] * self.q.layers[0].bias).mean(1), errors


class Alternates(DQN):
    """It carries a count through each episode, in tests too."""

    state_size = 1

    def act_from(self, state, obs, noise):
        return Act((state[:, 0] + self.q(obs)[:, 0] * 0).long() % 2, state + 1)


class Entities(nn.Module):
    """A mean over the entities that are present, which is NaN if none is."""

    def __init__(self, space):
        super().__init__()
        self.embed = nn.Linear(2, 8)

    def forward(self, obs):
        present = obs["present"].float()[..., None]
        return (self.embed(obs["places"]) * present).sum(1) / present.sum(1)


class Fourier(Base):
    """Its random features are in no `state_dict`."""

    def prepare(self):
        self.projection, self.order = torch.randn(8, 80), random.sample(range(8), 8)
        self.register_buffer("phase", torch.rand(80), persistent=False)

    def change(self, x):
        return (x[:, self.order] @ self.projection + self.phase).sin()
