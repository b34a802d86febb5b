"""Nim: two players take turns to take sticks from one heap. Whoever takes the last one wins."""

import functools
import operator
from typing import Any, ClassVar

import numpy as np
import pettingzoo
from gymnasium import spaces


class Nim(pettingzoo.AECEnv):
    """Each game starts from random heaps. Action `heap * most + n` takes n + 1 sticks."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 1}

    def __init__(self, heaps: int = 3, most: int = 5, render_mode: str | None = None) -> None:
        super().__init__()
        self.possible_agents, self.render_mode = ["first", "second"], render_mode
        self._count, self._most = heaps, most
        self._actions = spaces.Discrete(heaps * most)
        self._observations = spaces.Dict(
            heaps=spaces.MultiDiscrete([most + 1] * heaps),
            action_mask=spaces.MultiBinary(heaps * most),
        )

    def observation_space(self, agent: str) -> spaces.Space:
        return self._observations

    def action_space(self, agent: str) -> spaces.Space:
        return self._actions

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        self.heaps = np.random.default_rng(seed).integers(1, self._most + 1, self._count)
        self.agents, self.agent_selection = list(self.possible_agents), "first"
        self.rewards = dict.fromkeys(self.agents, 0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent: str) -> dict[str, np.ndarray]:
        allowed = np.arange(self._most) < self.heaps[:, None]
        return {"heaps": self.heaps.copy(), "action_mask": allowed.ravel().astype(np.int8)}

    def step(self, action: int | None) -> None:
        mover = self.agent_selection
        if self.terminations[mover]:
            self._was_dead_step(action)
            return
        heap, taken = divmod(action, self._most)
        self.heaps[heap] -= taken + 1
        self.agent_selection = "second" if mover == "first" else "first"
        if not self.heaps.any():
            self.rewards = {mover: 1, self.agent_selection: -1}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()

    def render(self) -> np.ndarray:
        sticks = np.arange(self._most) < self.heaps[:, None]
        picture = np.kron(sticks, np.pad(np.ones((48, 8)), ((8, 8), (12, 12))))
        return (picture[..., None] * [240, 200, 120]).astype(np.uint8)


def expert(observation: dict[str, np.ndarray], info: dict[str, Any]) -> int:
    """Leave heaps whose sizes have an XOR of 0, which wins (Bouton, 1901), or move at random."""
    heaps, mask = observation["heaps"].tolist(), observation["action_mask"]
    excess = functools.reduce(operator.xor, heaps)
    for heap, size in enumerate(heaps):
        if (left := size ^ excess) < size:
            return heap * (len(mask) // len(heaps)) + size - left - 1
    return int(np.random.choice(np.flatnonzero(mask)))


pettingzoo.register("aec", "Nim-v0", Nim)
