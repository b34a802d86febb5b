"""A maze with a Dict observation, an action mask and a success flag."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])


class Maze(gym.Env):
    """From a random cell to the G. `rows` draws the maze, with a # for each wall."""

    def __init__(self, rows):
        self.cells = np.pad([list(row) for row in rows], 1, constant_values="#")
        self.observation_space = spaces.Dict(
            place=spaces.MultiDiscrete(self.cells.shape),
            last_move=spaces.Discrete(len(MOVES) + 1, start=-1),
        )
        self.action_space = spaces.Discrete(len(MOVES))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        # All randomness comes from self.np_random, so that a resume can replay the episode.
        self.place = self.np_random.choice(np.argwhere(self.cells == "."))
        return self.observe(-1)

    def step(self, action):
        self.place = self.place + MOVES[action]
        observation, info = self.observe(action)
        return observation, -0.1, info["is_success"], False, info

    def observe(self, last_move):
        info = {
            "action_mask": self.cells[tuple((self.place + MOVES).T)] != "#",
            "is_success": bool(self.cells[tuple(self.place)] == "G"),
        }
        return {"place": self.place, "last_move": last_move}, info


gym.register("Maze-v0", Maze, max_episode_steps=30)
