"""Uniformly random actions: a baseline, and the off-policy warm-up."""

from typing import Any

import torch

from runner.nets.distributions import MultiCategorical
from runner.nets.encoders import Obs
from runner.noise import Noise
from runner.policies.base import Act, Policy, Update
from runner.spaces import Space, leaves, pick
from runner.spaces.masks import choice_sizes


class Random(Policy):
    """It has no action to prefer, so it is random in tests too."""

    trainers = ("onpolicy", "offpolicy")

    def __init__(self, observation_space: Space, action_space: Space, **settings: Any) -> None:
        super().__init__(observation_space, action_space, **settings)
        self._sizes = choice_sizes(action_space)
        self._any_leaf, _ = next(leaves(observation_space))

    def act(self, obs: Obs, noise: Noise | None) -> Act:
        leaf = pick(obs, self._any_leaf)
        shape = (leaf.shape[0], sum(self._sizes) or self.action_map.size)
        draws = noise.uniform(*shape) if noise else torch.rand(shape, device=leaf.device)
        if self.action_map.continuous:
            return Act(2 * draws - 1)
        return Act(MultiCategorical(self.allowed(draws, obs), self._sizes).sample(None))

    def updates(self) -> list[tuple[Update, int]]:
        return []
