"""Samplers fill one batch, which stays in the same memory, from a store of rows.

A batch is two record arrays: `rows`, and the `factors` that a loss needs beside each row: a
discount and a weight, or on-policy the advantage and the other estimates.
"""

import operator
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from runner.core.errors import UsageError
from runner.core.spaces import Array
from runner.core.spaces.records import as_bytes
from runner.replay.buffer import Buffer, Sample


class Sampler:
    """Draws transitions as its buffer does: uniformly, or by priority.

    A subclass overrides `draw` to choose other rows, or `read` to change what they hold.
    """

    _context: Mapping[str, Array] = MappingProxyType({})  # what a memory needs beside the rows

    def __init__(self, buffer: Buffer, batch_size: int) -> None:
        self.buffer, self.sample = buffer, Sample(buffer.row_type, batch_size)
        self._held_out: Array | None = None
        self._allowed: Array | None = None

    def hold_out(self, flags: Array) -> None:
        """Keep the flagged rows of a dataset from being drawn."""
        self._held_out, self._allowed = flags, np.flatnonzero(~flags)

    def indices(self) -> Array:
        """Return the rows that may be drawn: env by env, and oldest first."""
        return self.buffer.indices() if self._allowed is None else self._allowed.copy()

    def draw(self, rng: np.random.Generator) -> None:
        """Choose `sample.indices`, and `sample.weight` if the rows are not equally likely."""
        if self._allowed is None:
            self.buffer.draw(self.sample, rng)
        else:  # scaled floats take half the time of rng.integers
            places = rng.random(len(self.sample.indices)) * len(self._allowed)
            self.sample.indices[:] = self._allowed[places.astype(np.int64)]

    def read(self, gamma: float, n_step: int) -> None:
        """Fill in `sample.rows` and `sample.discount` for the rows that were drawn."""
        self.buffer.read(self.sample, gamma, n_step)

    def fill_checked(self, rng: np.random.Generator, gamma: float, n_step: int) -> None:
        """Call a subclass's `draw` and `read`, and refuse a batch that would be wrong."""
        name, sample = type(self).__name__, self.sample
        arrays = sample.rows, sample.weight, sample.discount
        # So that nothing of the last batch stays, and a part that was left out shows.
        sample.indices[:], sample.weight[:], sample.discount[:] = -1, 1, np.nan
        self.draw(rng)
        try:
            drawn = self.buffer.checked(self.sample.indices)
            if self._held_out is not None and self._held_out[drawn].any():
                raise IndexError(f"row {drawn[self._held_out[drawn]][0]} is held out")
        except IndexError as error:
            rule = "must fill sample.indices from self.indices()"
            raise UsageError(f"{name}.draw {rule}: {error}.") from None
        self.read(gamma, n_step)
        now = self.sample.rows, self.sample.weight, self.sample.discount
        if any(map(operator.is_not, now, arrays)):
            raise UsageError(f"{name} must fill its sample in place, as in sample.weight[:] = ...")
        if np.isnan(sample.discount).any():
            raise UsageError(f"{name}.read has set no discount. Call super().read(gamma, n_step).")


class MinibatchSampler:
    """Copies chosen rows of a rollout, with the policy's estimates for them as the factors."""

    context: Mapping[str, Array] = MappingProxyType({})

    def __init__(self, row_type: np.dtype[Any], estimate_type: np.dtype[Any], size: int) -> None:
        self.rows, self.factors = np.zeros(size, row_type), np.zeros(size, estimate_type)
        self._row_bytes, self._factor_bytes = as_bytes(self.rows), as_bytes(self.factors)

    def read(self, row_bytes: Array, estimate_bytes: Array, chosen: Array) -> None:
        """Fill the batch from a rollout's rows and estimates, as `as_bytes` gives them."""
        row_bytes.take(chosen, out=self._row_bytes, mode="clip")
        estimate_bytes.take(chosen, out=self._factor_bytes, mode="clip")
