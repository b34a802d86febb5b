"""Tiny TensorEnvs with known answers. `env=tensor_toys:NAME` finds the registered ones."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from runner.envs import TensorEnv


class TensorCounter(TensorEnv):
    """Pays `reward` a step. Env `i` of the batch ends after `lengths[i]` steps."""

    def __init__(self, lengths=(10,), reward=1.0):
        super().__init__()
        self.observation_space, self.action_space = spaces.Box(0, np.inf, (1,)), spaces.Discrete(2)
        self.lengths, self.reward = torch.tensor(lengths), reward

    def reset(self, count, noise):
        return torch.zeros(count, 1)

    def step(self, state, action, noise):
        lengths = self.lengths[torch.arange(len(state)) % len(self.lengths)]
        return state + 1, self.reward, state[:, 0] + 1 == lengths, False, {}


class Walk(TensorEnv):
    """A point on a plane, with noise at each step, a buffer, a mask, nested parts and an info."""

    def __init__(self, edge=1.0):
        super().__init__()
        self.edge = edge
        self.register_buffer("moves", torch.tensor([[-0.3, 0.0], [0.0, 0.3], [0.3, 0.0]]))
        self.action_space = spaces.Discrete(3, start=-1)
        self.observation_space = spaces.Dict(
            body=spaces.Dict(place=spaces.Box(-9, 9, (2,)), last=spaces.Discrete(3, start=-1)),
            action_mask=spaces.MultiBinary(3),
        )

    def reset(self, count, noise):
        return {"place": noise.uniform(count, 2) - 0.5, "last": torch.zeros(count).long()}

    def step(self, state, action, noise):
        place = state["place"] + self.moves[action + 1] + 0.1 * noise.normal(len(action), 2)
        far = place.abs().amax(1)
        info = {"is_success": place[:, 0] > self.edge, "how": {"far": far}}
        return {"place": place, "last": action}, place[:, 0], far > self.edge, False, info

    def observe(self, state):
        # It may not turn right back.
        mask = torch.stack([state["last"] != 1, state["last"] < 2, state["last"] != -1], 1)
        return {"body": state, "action_mask": mask.long()}

    def render(self, state):
        return (state["place"].sigmoid()[0] * 255).byte().expand(8, 8, 3)


gym.register("TensorWalk-v0", "tensor_toys:Walk", max_episode_steps=6)
gym.register("TensorCounter-v0", TensorCounter, max_episode_steps=8)
