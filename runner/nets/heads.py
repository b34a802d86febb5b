"""From a network's outputs to a distribution over any action space."""

from collections.abc import Callable

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from runner.core.spaces import Space
from runner.core.spaces.masks import choice_sizes
from runner.nets.distributions import Categorical, Distribution, Gaussian, MultiCategorical


class ActionHead(nn.Module):
    """Takes `size` numbers per row: a Gaussian's means for a Box, and logits otherwise."""

    __call__: Callable[..., Distribution]

    def __init__(self, space: Space, log_std_init: float = 0.0) -> None:
        super().__init__()
        self._sizes = choice_sizes(space)
        self._single = isinstance(space, spaces.Discrete)
        self.size = sum(self._sizes) or int(np.prod(space.shape or ()))
        if not self._sizes:
            self.log_std = nn.Parameter(torch.full((self.size,), log_std_init))

    def forward(self, outputs: Tensor) -> Distribution:
        if not self._sizes:
            return Gaussian(outputs, self.log_std)
        return Categorical(outputs) if self._single else MultiCategorical(outputs, self._sizes)
