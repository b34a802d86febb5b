"""REINFORCE (Williams, 1992): A2C's loss, on whole returns."""

from typing import Any

import torch
from torch import Tensor

from runner.nets.encoders import Obs
from runner.policies.a2c import A2C
from runner.spaces import Space


class REINFORCE(A2C):
    """The baseline also stands in for the rest of an episode that the rollout's end cuts short."""

    def __init__(
        self, observation_space: Space, action_space: Space, *, baseline: bool, **settings: Any
    ) -> None:
        super().__init__(observation_space, action_space, **settings)
        if self.gae_lambda != 1:
            raise ValueError("REINFORCE has gae_lambda=1. For any other, use policy=a2c.")
        self.baseline = baseline

    def value(self, obs: Obs, features: Tensor | None = None) -> Tensor:
        values = super().value(obs, features)
        return values if self.baseline else torch.zeros_like(values)
