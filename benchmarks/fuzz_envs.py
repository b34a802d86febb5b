"""Random tensor envs, from the idioms of physics and of grid worlds."""

import random

import numpy as np
import torch
from gymnasium import spaces

from runner.envs import TensorEnv

SIDE = 5
MOTIONS = (
    lambda x, push, env: x + 0.1 * (push - x.sin()),
    lambda x, push, env: (x + push + torch.pi) % (2 * torch.pi) - torch.pi,
    lambda x, push, env: (x + push).clamp(-1.2, 0.6),
    lambda x, push, env: torch.where((x > 0.3) & (push < 0), -x, x + push / 3),
    lambda x, push, env: x / x.norm(dim=-1, keepdim=True).clamp(min=0.5),
    lambda x, push, env: torch.atan2(x.sin() + push, x.cos() + 2),
    lambda x, push, env: x + torch.stack([part.cos() for part in x.unbind(1)][::-1], 1),
    lambda x, push, env: (x @ env.mixing).tanh(),
    lambda x, push, env: x.add_(push).mul_(0.9),
    lambda x, push, env: x - (x[:, :, None] - x[:, None]).abs().amin(-1) + x.cumsum(1) / 9,
    lambda x, push, env: x * (x.abs() < 1).all(1, keepdim=True) + push.sign() / 4,
    lambda x, push, env: (x.double() * 1.1 + push).float().fmod(2),
)


class RandomEnv(TensorEnv):
    """A few random motions of a point, and a walk on a grid with walls."""

    def __init__(self, seed):
        super().__init__()
        rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
        self.size, self.motions = rng.choice([1, 2, 5, 17]), rng.choices(MOTIONS, k=4)
        self.gust, self.limit = rng.choice(["uniform", "normal"]), rng.uniform(0.3, 2)
        self.mixing = torch.randn(self.size, self.size, generator=generator)
        self.walls = torch.rand(SIDE, SIDE, generator=generator) < 0.3
        point = spaces.Box(-np.inf, np.inf, (self.size,))
        self.observation_space = spaces.Dict(point=point, cell=spaces.Discrete(SIDE**2))
        self.action_space = rng.choice([spaces.Discrete(3, start=-1), spaces.Box(-1, 1, (1,))])

    def reset(self, count, noise):
        cell = (noise.uniform(count) * SIDE**2).long()
        return {"point": noise.uniform(count, self.size) - 0.5, "cell": cell}

    def step(self, state, action, noise):
        push = action.reshape(-1, 1).float()
        point = state["point"] + 0.1 * getattr(noise, self.gust)(len(push), self.size)
        for motion in self.motions:
            point = motion(point, push, self)
        ahead = (state["cell"] + (3 * push[:, 0]).round().long()) % SIDE**2
        blocked = self.walls[ahead // SIDE, ahead % SIDE]
        moved = {"point": point, "cell": torch.where(blocked, state["cell"], ahead)}
        reward, far = -point.square().mean(1) - blocked.float(), point[:, 0] > self.limit
        return moved, reward, far, ahead == 0, {"is_success": far}
