"""From a network's outputs to a distribution over any action space."""

from collections.abc import Callable

import torch
from gymnasium import spaces
from torch import Tensor, nn

from runner.core.spaces import Space
from runner.nets.actions import ActionMap
from runner.nets.distributions import Categorical, Distribution, Gaussian, Hybrid, MultiCategorical


class ActionHead(nn.Module):
    """Takes `size` numbers per row: the logits of any choices, then a Gaussian's means."""

    __call__: Callable[..., Distribution]

    def __init__(self, space: Space, log_std_init: float = 0.0) -> None:
        super().__init__()
        layout = ActionMap(space)
        self._sizes, self._amounts, self.size = layout.choices, layout.amounts, layout.feature_size
        self._single = isinstance(space, spaces.Discrete)
        if self._amounts:
            self.log_std = nn.Parameter(torch.full((self._amounts,), log_std_init))

    def forward(self, outputs: Tensor) -> Distribution:
        if not self._sizes:
            return Gaussian(outputs, self.log_std)
        if self._amounts:
            logits, means = outputs.split([sum(self._sizes), self._amounts], -1)
            return Hybrid(MultiCategorical(logits, self._sizes), Gaussian(means, self.log_std))
        return Categorical(outputs) if self._single else MultiCategorical(outputs, self._sizes)
