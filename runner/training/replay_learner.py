"""Gradient steps on batches from a buffer or a dataset."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from runner.core.errors import TrainingError, UsageError
from runner.core.memory import check_fits
from runner.core.spaces import Array
from runner.core.spaces.records import columns_of
from runner.datasets.dataset import Dataset
from runner.engine.cpu.native import NativeCall, Tape
from runner.engine.graphs import Engine, Graph
from runner.engine.mirror import Mirror
from runner.engine.routine import Routine, RoutineStep
from runner.policies.base import Policy
from runner.replay import native
from runner.replay.buffer import Buffer
from runner.replay.prioritized import PrioritizedBuffer
from runner.training.learner import Learner
from runner.training.sampling import OUR_SAMPLERS, ReplayTensors, mixed_sampler, sampler_for

_UNSET = -np.inf  # stays in the TD errors if no update reports any
FEWEST_IN_A_ROW = 8  # gradient steps, for one native call to be worth planning
_MOST_DRAWN_AHEAD = 1 << 17  # rows of batches


class ReplayLearner(Learner):
    """Learns from the transitions that the policy's sampler draws.

    With `prior_data`, half of each batch is from that.
    """

    def __init__(
        self,
        policy: Policy,
        engine: Engine,
        seed: int,
        buffer: Buffer,
        batch_size: int,
        prior_data: Dataset | None = None,
    ) -> None:
        super().__init__(policy, engine, seed)
        what = f"A batch of {batch_size:,} rows"
        check_fits(batch_size * buffer.row_type.itemsize, what, "Lower trainer.batch_size.")
        buffer.scaled_actions = True  # a saved buffer says so, and loading maps them back
        if prior_data is None:
            self.sampler = sampler_for(policy, buffer, batch_size)
        else:
            self.sampler = mixed_sampler(policy, buffer, prior_data, batch_size)
        self._from_buffer = slice(None if prior_data is None else batch_size // 2)
        self._tensors = ReplayTensors(self, self.sampler)
        self._td_errors = Mirror(np.full(batch_size, _UNSET, np.float32), engine.device)
        self._updates = [
            (
                self._graph(engine, update, self._tensors, self._td_errors.tensors),
                self._tallies[update],
                period,
            )
            for update, period in policy.updates()
        ]
        is_prioritized = isinstance(self.sampler.buffer, PrioritizedBuffer)
        self._after_updates = [self._update_priorities] if is_prioritized and self._updates else []
        engine.build_too(native.SOURCE, self._disagreement)
        self._uniform, self._uniforms = np.zeros(batch_size), Tape()
        self._bound_to: tuple[Any, ...] = ()
        self._draw: NativeCall | None = None
        self._read: NativeCall | None = None
        self._filling: list[RoutineStep] = []  # the steps of a routine that fill a batch
        self.after_filling: list[RoutineStep] = []  # those that change it, before the updates
        self._routines: dict[tuple[RoutineStep, ...], Routine] = {}
        self.most_in_a_row = max(1, _MOST_DRAWN_AHEAD // batch_size)  # gradient steps

    def _bind(self) -> None:
        """Make the native calls, anew if a callback has changed what they take for fixed."""
        sampler, policy, buffer = self.sampler, self.policy, self.sampler.buffer
        breaks = buffer._breaks if policy.n_step > 1 else None
        arrays = id(buffer._rows), id(breaks), id(sampler._allowed)  # the calls keep these alive
        key = self.engine.is_native, policy.gamma, policy.n_step, arrays
        if key != self._bound_to:
            self._bound_to, self._routines, self._draw, self._read = key, {}, None, None
            if self.engine.is_native:
                self._draw = native.drawer(sampler, self._uniform)
                self._read = native.reader(sampler, policy.gamma, policy.n_step)
            self._filling = [self._fill]
            if self._draw and self._read:
                self._filling = [self._uniforms.reader(self._uniform), self._draw, self._read]
                self._filling += [self._tensors.upload] * self._tensors.looks_ahead
            self._filling += self.after_filling

    def _disagreement(self) -> str | None:
        """Fill one batch natively and in Python, from a generator of its own, and compare."""
        self._bind()
        sampler, policy, sample = self.sampler, self.policy, self.sampler.sample
        if self._read is None or not (self.gradient_steps and len(sampler.buffer)):
            return None
        parts = sample.indices, sample.discount, *columns_of(sample.rows).values()
        sampler.draw(np.random.default_rng(self.gradient_steps))
        sampler.read(policy.gamma, policy.n_step)
        theirs = [part.copy() for part in parts]
        if self._draw:
            np.random.default_rng(self.gradient_steps).random(out=self._uniform)
            self._draw()
        self._read()
        pairs = zip(theirs, parts, strict=True)
        is_same = all(np.array_equal(*pair, equal_nan=True) for pair in pairs)
        return None if is_same else "its batches differ from those that Python reads"

    def learn(self, gradient_steps: int) -> None:
        """Take this many gradient steps, each on a new batch."""
        self._bind()
        while gradient_steps >= FEWEST_IN_A_ROW and self.engine.is_native:
            count = min(gradient_steps, self.most_in_a_row)
            self.learn_between((), np.array([count]))
            gradient_steps -= count
        for _ in range(gradient_steps):
            self._fill()
            for change in self.after_filling:
                (change.run if isinstance(change, Graph) else change)()
            for graph, tally, period in self._updates:
                if self.gradient_steps % period == 0:
                    graph.run()
                    tally.count += 1
            for step in self._after_updates:
                step()

    def _fill(self) -> None:
        """Fill the next batch, and count it."""
        sampler, policy = self.sampler, self.policy
        if type(sampler) not in OUR_SAMPLERS:
            sampler.fill_checked(self.rng, policy.gamma, policy.n_step)
        else:
            sampler.draw(self.rng)
            self._read() if self._read else sampler.read(policy.gamma, policy.n_step)
        self._tensors.upload()
        self.gradient_steps += 1

    def learn_between(self, others: Sequence[RoutineStep], gradient_steps: Array) -> None:
        """Run `others` and then that many gradient steps, for each count, as one routine.

        The engine must be native.
        """
        self._bind()
        numbers = {step: number for number, step in enumerate(dict.fromkeys(others))}
        if (key := tuple(numbers)) not in self._routines:
            graphs = (graph for graph, _, _ in self._updates)
            steps = [*numbers, *self._filling, *graphs, *self._after_updates]
            self._routines[key] = Routine(self.engine, steps)
        routine, first, total = self._routines[key], self.gradient_steps, int(gradient_steps.sum())
        periods = [1] * len(self._filling) + [period for _, _, period in self._updates]
        periods += [1] * len(self._after_updates)
        order = _interleaved([numbers[step] for step in others], periods, first, gradient_steps)
        if self._fill not in self._filling:
            self._uniforms.load(self.rng.random((total, len(self._uniform))))
        try:
            routine.run(order)
        finally:
            counts = np.bincount(order[: routine.done], minlength=len(numbers) + len(periods))
            batches, *updates = counts[len(numbers) + len(self._filling) - 1 :].tolist()
            self.gradient_steps = first + batches
            for (_, tally, _), count in zip(self._updates, updates, strict=False):
                tally.count += count

    def _update_priorities(self) -> None:
        buffer = self.sampler.buffer
        assert isinstance(buffer, PrioritizedBuffer)
        self._td_errors.download()
        own = self._from_buffer
        if buffer.update_priorities(self.sampler.sample.indices[own], self._td_errors.array[own]):
            return  # all the TD errors were finite
        if (self._td_errors.array == _UNSET).all():
            raise UsageError(
                "buffer=prioritized needs a td_error from every gradient step, and "
                f"{type(self.policy).__name__} returns none. Use buffer=uniform."
            )
        raise TrainingError(
            f"td_error is not finite at gradient step {self.gradient_steps:,}. "
            "The policy has diverged: try a lower policy.lr."
        )


def _interleaved(others: list[int], periods: list[int], taken: int, counts: Array) -> Array:
    """Return the order of a routine: `others`, and then so many gradient steps, for each count.

    A gradient step's own steps are numbered after the others, and each runs at its period.
    """
    is_due = (taken + np.arange(1, counts.sum() + 1))[:, None] % np.array(periods) == 0
    own = len(set(others)) + is_due.nonzero()[1]
    starts = np.append(0, is_due.sum(1).cumsum())[counts.cumsum() - counts]
    return np.insert(own, starts.repeat(len(others)), np.tile(np.array(others, int), len(counts)))
