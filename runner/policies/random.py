"""Uniformly random actions: a baseline, and the off-policy warm-up."""

from typing import Any

import torch

from runner.core.spaces import Space, leaves, pick
from runner.nets.distributions import MultiCategorical
from runner.policies.base import ANY_ACTIONS, Act, Noise, Obs, Policy, Update


class Random(Policy):
    """Takes uniformly random actions, in tests too, and learns nothing."""

    trainers = ("onpolicy", "offpolicy")
    action_spaces = ANY_ACTIONS

    def __init__(self, *env_spaces: Space, **settings: Any) -> None:
        super().__init__(*env_spaces, **settings)
        self._any_leaf, _ = next(leaves(self.observation_space))

    def act(self, obs: Obs, noise: Noise | None) -> Act:
        leaf, layout = pick(obs, self._any_leaf), self.action_map
        shape = (leaf.shape[0], layout.feature_size)
        draws = noise.uniform(*shape) if noise else torch.rand(shape, device=leaf.device)
        if layout.continuous:
            return Act(2 * draws - 1)
        scores, amounts = self.allowed(draws, obs).tensor_split([sum(layout.choices)], -1)
        chosen = MultiCategorical(scores, layout.choices).sample(None)
        return Act(torch.cat([chosen.float(), 2 * amounts - 1], -1) if layout.amounts else chosen)

    def updates(self) -> list[tuple[Update, int]]:
        return []
