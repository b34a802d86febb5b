"""Batches that are half from a run's buffer, and half from a dataset (Ball et al., 2023)."""

import numpy as np

from runner.core.spaces import Array
from runner.core.spaces.records import EXTRAS, as_bytes
from runner.replay.samplers import Sampler


class MixedSampler(Sampler):
    """Joins the batch of `online` and that of `offline`, in this order.

    A dataset has no extra fields, so its rows get the defaults in `blank_extras`.
    """

    def __init__(self, online: Sampler, offline: Sampler, blank_extras: Array | None) -> None:
        first = len(online.sample.indices)
        super().__init__(online.buffer, first + len(offline.sample.indices))
        self._parts = (online, slice(first)), (offline, slice(first, None))
        self._context = {
            name: np.zeros(len(part) + len(offline._context[name]), (part.dtype, part.shape[1:]))
            for name, part in online._context.items()
        }
        if blank_extras is not None:
            self.sample.rows[EXTRAS] = blank_extras

    def draw(self, rng: np.random.Generator) -> None:
        for sampler, part in self._parts:
            sampler.draw(rng)
            self.sample.indices[part] = sampler.sample.indices
        # Priorities' weights are at most 1, so the dataset's half would count for more.
        (online, first), (_, second) = self._parts
        self.sample.weight[first] = online.sample.weight
        self.sample.weight[second] = online.sample.weight.mean()

    def read(self, gamma: float, n_step: int) -> None:
        for sampler, part in self._parts:
            sampler.read(gamma, n_step)
            rows, own = self.sample.rows[part], sampler.sample.rows
            if rows.dtype == own.dtype:
                as_bytes(rows)[:] = as_bytes(own)
            else:
                rows[list(own.dtype.names or ())] = own
            self.sample.discount[part] = sampler.sample.discount
        for name, whole in self._context.items():
            first, second = (sampler._context[name] for sampler, _ in self._parts)
            whole[: len(first)], whole[len(first) :] = first, second
