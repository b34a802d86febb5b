"""Choosing a run's sampler, and showing its batches to the updates."""

import numpy as np

from runner.core.errors import UsageError
from runner.core.spaces.records import EXTRAS, blank_extras
from runner.datasets.dataset import Dataset
from runner.engine.mirror import Mirror
from runner.policies.base import Batch, Policy
from runner.replay.buffer import Buffer
from runner.replay.hindsight import HindsightBuffer, HindsightSampler
from runner.replay.mixed import MixedSampler
from runner.replay.samplers import Sampler
from runner.replay.windows import WindowSampler
from runner.training.learner import BatchTensors, Learner

OUR_SAMPLERS = (Sampler, WindowSampler, HindsightSampler, MixedSampler)


def sampler_for(policy: Policy, buffer: Buffer, batch_size: int) -> Sampler:
    """Return the policy's sampler, or the one that the buffer needs in place of the usual."""
    sampler, own = policy.make_sampler(buffer, batch_size), _own_sampler(policy)
    if not isinstance(sampler, Sampler):
        raise UsageError(f"make_sampler must return a Sampler, and not {sampler!r}.")
    if policy._recurrence and type(sampler) is not WindowSampler:
        raise UsageError(
            "policy.memory learns from windows of consecutive steps, so it cannot be used with "
            f"{own}."
        )
    if not isinstance(buffer, HindsightBuffer):
        return sampler
    if type(sampler) is not Sampler:
        raise UsageError(
            "buffer=hindsight draws single rows and gives each its own goal, so it cannot be used "
            f"with {'policy.memory' if policy._recurrence else own}."
        )
    return HindsightSampler(buffer, batch_size)


def mixed_sampler(policy: Policy, buffer: Buffer, dataset: Dataset, batch_size: int) -> Sampler:
    """Return a sampler that takes half of each batch from the dataset."""
    unit = 2 * policy._recurrence.length if policy._recurrence else 2
    if batch_size % unit:
        windows = ", in whole windows of policy.sequence_length" if unit > 2 else ""
        raise UsageError(
            f"Half of each batch is from the dataset{windows}. So trainer.batch_size={batch_size} "
            f"must be a multiple of {unit}."
        )
    halves = [sampler_for(policy, store, batch_size // 2) for store in (buffer, dataset)]
    if any(type(half) not in OUR_SAMPLERS for half in halves):
        raise UsageError(f"Batches cannot be mixed with dataset= under {_own_sampler(policy)}.")
    if isinstance(buffer, HindsightBuffer):
        buffer._checks.check(dataset, dataset.indices())
    return MixedSampler(halves[0], halves[1], blank_extras(policy.extra_fields))


def _own_sampler(policy: Policy) -> str:
    return f"{type(policy).__name__}'s own make_sampler"


class ReplayTensors(BatchTensors):
    """A sampler's batch as fixed tensors.

    For a policy with `_needs_next_action`, the extras also have `next_action`, which the data took
    at each row's `next_obs`, and `has_next_action`, which is false where the data ends there.
    """

    def __init__(self, learner: Learner, sampler: Sampler) -> None:
        sample, policy = sampler.sample, learner.policy
        super().__init__(learner, Batch, sample.rows, sample.factors, sampler._context)
        self._sampler, self._policy = sampler, policy
        self.looks_ahead: bool = getattr(policy, "_needs_next_action", False)
        if self.looks_ahead:
            fields = [("next_action", sample.rows.dtype["action"]), ("has_next_action", bool)]
            self._ahead = np.zeros(len(sample.rows), np.dtype(fields, align=True))
            self._mirrors.append(mirror := Mirror(self._ahead, learner.engine.device))
            self._columns[EXTRAS] = self._columns.get(EXTRAS, {}) | mirror.tensors

    def upload(self) -> None:
        if self.looks_ahead:
            buffer, indices = self._sampler.buffer, self._sampler.sample.indices
            window, inside = buffer._window(indices, self._policy.n_step + 1)
            # A row's own action stands in, since the place after an end may hold anything.
            self._ahead["next_action"] = buffer.rows["action"][
                np.where(inside[-1], window[-1], indices)
            ]
            self._ahead["has_next_action"] = inside[-1]
        super().upload()
