"""REINFORCE: A2C's loss, on whole returns."""

from typing import Any

import torch
from torch import Tensor

from runner.policies.base import Obs, Space
from runner.policies.policy_gradient.a2c import A2C


class REINFORCE(A2C):
    """REINFORCE (Williams, 1992).

    It maximises E[log π(a|s) * (return - baseline)]. The baseline also stands in for the rest of an
    episode that the rollout's end cuts short.
    """

    def __init__(self, *env_spaces: Space, baseline: bool, **settings: Any) -> None:
        super().__init__(*env_spaces, **settings)
        if self.gae_lambda != 1:
            raise ValueError("REINFORCE has gae_lambda=1. For any other, use policy=a2c.")
        self.baseline = baseline

    def value(self, obs: Obs, features: Tensor | None = None) -> Tensor:
        values = super().value(obs, features)
        return values if self.baseline else torch.zeros_like(values)
