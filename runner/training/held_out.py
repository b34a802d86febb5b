"""The part of a dataset that is never trained on, and a policy's losses on it."""

import copy
from collections import defaultdict
from statistics import fmean

import numpy as np
import torch

from runner.data.buffer import Buffer, Sample
from runner.engine.mirror import Mirror
from runner.nets.optimizers import Optimizer
from runner.noise import GlobalStreams, Noise
from runner.policies.base import Policy
from runner.spaces import Array
from runner.training.replay import as_batch

# Not the run's seed, so that the losses of two runs on one dataset can be compared.
_SEED = 0
_MOST_BATCHES = 16


def choose_held_out(ends: Array, share: float) -> Array:
    """A flag for each row. `ends` marks the last row of each episode.

    Whole episodes, if they come within a factor of two of the share. If not, the last rows.
    """
    wanted = int(share * len(ends))
    lengths = np.diff(np.flatnonzero(np.append(ends[:-1], True)), prepend=-1)
    order = np.random.default_rng(_SEED).permutation(np.flatnonzero(lengths <= 2 * wanted))
    totals = lengths[order].cumsum()
    if not len(order) or 2 * totals[-1] < wanted:
        return np.arange(len(ends)) >= len(ends) - wanted
    misses = np.where(2 * totals < wanted, np.inf, np.abs(totals - wanted))
    chosen = np.zeros(len(lengths), bool)
    chosen[order[: misses.argmin() + 1]] = True
    return chosen.repeat(lengths)


class HeldOut:
    """Every measurement uses the same rows and the same noise."""

    def __init__(self, buffer: Buffer, rows: Array, batch_size: int, device: torch.device) -> None:
        self._buffer, self._device = buffer, device
        size = min(batch_size, len(rows))
        count = min(len(rows) // size, _MOST_BATCHES)
        self._batches = np.random.default_rng(_SEED).choice(rows, (count, size), replace=False)

    def losses(self, policy: Policy) -> dict[str, float]:
        """What the updates report. They run on a copy, so that no policy can learn from it."""
        double, weights = copy.deepcopy(policy).eval(), policy.state_dict()
        for module in double.modules():
            if isinstance(module, Optimizer):
                vars(module)["step"] = lambda loss: None
        sample = Sample(self._buffer.row_type, self._batches.shape[1])
        noise, seen = Noise(_SEED, self._device), defaultdict(list)
        with GlobalStreams.forked(_SEED):
            for indices in self._batches:
                sample.indices[:] = indices
                self._buffer.read(sample, policy.gamma, policy.n_step)
                parts = (
                    Mirror(part, self._device).tensors for part in (sample.rows, sample.factors)
                )
                batch = as_batch(double, *parts)
                double.load_state_dict(weights)  # the last batch moved the targets
                for update, _ in double.updates():
                    for name, loss in update(batch, noise).items():
                        if name != "td_error":
                            seen[f"held_out/{name}"].append(loss.item())
        return {name: fmean(values) for name, values in seen.items()}
