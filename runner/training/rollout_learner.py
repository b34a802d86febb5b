"""Serves a rollout to an on-policy algorithm, through graphs of fixed shapes."""

import math
from collections.abc import Iterator
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch

from runner.core.ownership import users_classes
from runner.core.spaces import Array
from runner.core.spaces.records import as_bytes
from runner.engine.cpu.native import Tape, address_of
from runner.engine.graphs import Engine, Graph
from runner.engine.routine import Routine
from runner.nets.diagnostics import gathered
from runner.policies.base import Update
from runner.policies.on_policy import Minibatch, OnPolicy
from runner.replay import native, returns
from runner.replay.samplers import MinibatchSampler
from runner.replay.windows import ChunkSampler, chunked_order
from runner.training.assessor import Assessor
from runner.training.learner import BatchTensors, Learner

_ESTIMATES = np.dtype([(name, np.float32) for name in Minibatch._fields[2:]])
_CONTROL = ("learn", "learn_pass", "step_actor")


class _Stage(NamedTuple):
    """The minibatch of one size, and each update's graph over it."""

    sampler: MinibatchSampler
    tensors: BatchTensors
    graphs: dict[Update, Graph]


class RolloutLearner(Learner):
    """Learns from a rollout. It is the `Rollout` that the policy's `learn` is given.

    The minibatch sizes of a rollout of `usual_rows` can be compiled. Any other size runs eagerly.
    """

    policy: OnPolicy
    rows: Array
    estimates: Array

    def __init__(
        self,
        policy: OnPolicy,
        engine: Engine,
        seed: int,
        row_type: np.dtype[Any],
        usual_rows: int | None,
        batch_size: int | None,
        passes: int,
    ) -> None:
        super().__init__(policy, engine, seed)
        self._row_type, self._batch_size, self.passes = row_type, batch_size, passes
        sizes = {batch_size}
        if usual_rows:
            whole = min(batch_size or usual_rows, usual_rows)
            sizes = {whole, usual_rows % whole}
        self._stages = {size: self._new_stage(engine, size) for size in sorted(filter(None, sizes))}
        self._stage: _Stage | None = None
        self._noted: dict[str, list[float]] = {}  # by the policy's `learn`, for each rollout
        # The user's own control flow may change an attribute between two updates.
        steers = any(name in vars(kind) for kind in users_classes(policy) for name in _CONTROL)
        self._notice_changes = engine.notice_changes if steers else lambda: None
        engine.build_too(native.SOURCE)
        self._order, self._addresses = Tape(), np.zeros((2, 1), np.int64)  # of rows and estimates
        self._routines: dict[tuple[int, Update], Routine] = {}
        if type(policy).assess is not OnPolicy.assess:
            self._assessor = Assessor(policy, engine, row_type, usual_rows)

    def _new_stage(self, engine: Engine, size: int) -> _Stage:
        kind = ChunkSampler if self.policy._recurrence else MinibatchSampler
        sampler = kind(self._row_type, _ESTIMATES, size)
        tensors = BatchTensors(self, Minibatch, sampler.rows, sampler.factors, sampler.context)
        return _Stage(sampler, tensors, {u: self._graph(engine, u, tensors) for u in self._tallies})

    def learn(self, rows: Array) -> None:
        """Let the policy learn from these rows, which lie env by env."""
        self.rows, self.estimates = rows, np.zeros(len(rows), _ESTIMATES)
        sums = native.backward_sums if self.engine.is_native else returns.backward_sums
        token = returns.summing.set(sums)
        try:
            with gathered() as noted:
                self.policy.learn(self)
        finally:
            returns.summing.reset(token)
        for name, value in noted.items():
            if isinstance(name, str) and not isinstance(value, torch.Tensor):
                self._noted.setdefault(name, []).append(value)
        self._notice_changes()

    def drain_losses(self) -> dict[str, float]:
        noted, self._noted = self._noted, {}
        means = {f"diagnostics/{name}": fmean(values) for name, values in noted.items()}
        return super().drain_losses() | {k: v for k, v in means.items() if math.isfinite(v)}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"noted": self._noted}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._noted = state.get("noted", {})

    def assess(self) -> Array:
        self._notice_changes()
        return self._assessor(self.rows)

    def _shuffled(self) -> Array:
        if recurrence := self.policy._recurrence:
            return chunked_order(len(self.rows), recurrence.length, self.rng)
        return self.rng.permutation(len(self.rows))

    def minibatches(self) -> Iterator[None]:
        yield from self._ready_in_turn(self._shuffled())

    def run_pass(self, update: Update) -> None:
        """Run the update on each of the `minibatches`, with no Python between the whole ones."""
        self._notice_changes()
        order, size = self._shuffled(), self._batch_size or len(self.rows)
        stage, count = self._stages.get(size), len(order) // size
        if stage and count > 1 and self._fills_natively(stage.sampler):
            self._order.load(order)
            self._addresses[:, 0] = address_of(self.rows), address_of(self.estimates)
            self._routine(size, update).repeat(count)
            self._stage, order = stage, order[count * size :]
            self.gradient_steps += count
            self._tallies[update].count += count
        for _ in self._ready_in_turn(order) if len(order) else ():
            self.run(update)

    def _fills_natively(self, sampler: MinibatchSampler) -> bool:
        """A policy's `learn` may have put other arrays in place of the rows and the estimates."""
        pairs = (self.rows, sampler.rows), (self.estimates, sampler.factors)
        fit = all(a.dtype == b.dtype and a.flags.c_contiguous for a, b in pairs)
        is_plain = type(sampler) is MinibatchSampler and len(self.estimates) == len(self.rows)
        return self.engine.is_native and is_plain and fit

    def _routine(self, size: int, update: Update) -> Routine:
        if (size, update) not in self._routines:
            (sampler, _, graphs), chosen = self._stages[size], np.zeros(size, np.int64)
            batches = zip((sampler.rows, sampler.factors), self._addresses, strict=True)
            fill = [self._order.reader(chosen), *(native.taker(*each, chosen) for each in batches)]
            self._routines[size, update] = Routine(self.engine, [*fill, graphs[update]])
        return self._routines[size, update]

    def _ready_in_turn(self, order: Array) -> Iterator[None]:
        rows, estimates = as_bytes(self.rows), as_bytes(self.estimates)
        size = self._batch_size or len(self.rows)
        for start in range(0, len(order), size):
            chosen = order[start : start + size]
            # An engine of its own is never compiled.
            stage = self._stages.get(len(chosen)) or self._new_stage(
                Engine(self.engine.device), len(chosen)
            )
            stage.sampler.read(rows, estimates, chosen)
            stage.tensors.upload()
            self._stage = stage
            self.gradient_steps += 1
            yield

    def run(self, update: Update) -> None:
        assert self._stage is not None, "run needs a minibatch"
        self._notice_changes()
        self._stage.graphs[update].run()
        self._tallies[update].count += 1

    def latest(self, update: Update, name: str) -> float:
        tally = self._tallies[update]
        return float(tally.latest[tally.names.index(name)])
