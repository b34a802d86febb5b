"""Uniformly random actions: a baseline, and the off-policy warm-up."""

from typing import Any

import torch

from runner.core.spaces import Space, leaves, pick
from runner.core.spaces.masks import choice_sizes
from runner.nets.distributions import MultiCategorical
from runner.policies.base import Act, Noise, Obs, Policy, Update


class Random(Policy):
    """Takes uniformly random actions, in tests too, and learns nothing."""

    trainers = ("onpolicy", "offpolicy")

    def __init__(self, *env_spaces: Space, **settings: Any) -> None:
        super().__init__(*env_spaces, **settings)
        self._sizes = choice_sizes(self.action_space)
        self._any_leaf, _ = next(leaves(self.observation_space))

    def act(self, obs: Obs, noise: Noise | None) -> Act:
        leaf = pick(obs, self._any_leaf)
        shape = (leaf.shape[0], sum(self._sizes) or self.action_map.size)
        draws = noise.uniform(*shape) if noise else torch.rand(shape, device=leaf.device)
        if self.action_map.continuous:
            return Act(2 * draws - 1)
        return Act(MultiCategorical(self.allowed(draws, obs), self._sizes).sample(None))

    def updates(self) -> list[tuple[Update, int]]:
        return []
