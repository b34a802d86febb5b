"""The running sums of the losses and the diagnostics that an update reports."""

import math
from typing import Any

import torch
from torch import Tensor

from runner.core import ranks

_MOST_LOSSES = 32


class LossTally:
    """Sums what one update returns on its device, so that no step has to wait for a number."""

    def __init__(self, device: torch.device) -> None:
        self.names: list[str] = []
        self.count = 0
        self._noted: list[str] = []  # the diagnostics, whose sums follow those of the losses
        self._unnoted = 0  # of `count`, from a checkpoint that had no diagnostics
        self.latest = torch.zeros(2 * _MOST_LOSSES, device=device)
        self.sums = torch.zeros(2 * _MOST_LOSSES, dtype=torch.float64, device=device)

    def add(self, losses: dict[str, Tensor], diagnostics: dict[str, Tensor]) -> None:
        """Add the losses and the diagnostics of one update."""
        for name, loss in losses.items():
            if not isinstance(loss, Tensor) or loss.dim():
                raise TypeError(f"an update returned {name}, which is not a tensor of one number")
        if len(losses) > _MOST_LOSSES:
            raise ValueError(f"an update may return at most {_MOST_LOSSES} values")
        self.names, self._noted = list(losses), list(diagnostics)[:_MOST_LOSSES]
        if values := [*losses.values(), *(diagnostics[name] for name in self._noted)]:
            # Averaged, so that all ranks take the same turn at a KL stop or in a line search.
            self.latest[: len(values)].copy_(ranks.average_(torch.stack(values)))
            self.sums.add_(self.latest)

    def drain(self) -> dict[str, float]:
        """Return the mean of each since the last call."""
        sums, means = self.sums.tolist(), {}
        if self.count:
            means = {f"loss/{name}": sums[n] / self.count for n, name in enumerate(self.names)}
        if count := self.count - self._unnoted:
            noted = zip(self._noted, sums[len(self.names) :], strict=False)
            # A norm may overflow where the clipped step does not, and must not stop the run.
            means |= {f"diagnostics/{name}": x / count for name, x in noted if math.isfinite(x)}
        self.sums.zero_()
        self.count = self._unnoted = 0
        return means

    def state(self) -> tuple[Any, ...]:
        """Return what a checkpoint holds of it."""
        return self.names, self.count, self.sums, self._noted, self._unnoted

    def load(self, state: tuple[Any, ...]) -> None:
        """Take up what `state` returned, or its first three entries."""
        self.names, self.count, sums, *rest = state
        self._noted, self._unnoted = rest or ([], self.count)
        self.sums[: len(sums)].copy_(sums)
