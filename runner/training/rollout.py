"""Serves a rollout to an on-policy algorithm, through graphs of fixed shapes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from runner.engine.graphs import Engine
from runner.engine.mirror import Mirror
from runner.ownership import users_classes
from runner.policies.base import Update
from runner.policies.on_policy import Minibatch, OnPolicy
from runner.spaces import Array
from runner.spaces.records import as_bytes
from runner.training.trainer import Trainer

_ESTIMATES = np.dtype([(name, np.float32) for name in Minibatch._fields[2:]])
_ASSESSED = np.dtype([(name, np.float32) for name in ("log_prob", "value", "next_value")])
_ASSESS_ROWS = 256
_CONTROL = ("learn", "learn_pass", "step_actor")


class _Stage:
    """The tensors of a minibatch of one size, and the updates that read them."""

    def __init__(
        self, trainer: Trainer, engine: Engine, row_type: np.dtype[Any], size: int
    ) -> None:
        self._policy = trainer.policy
        self.rows = Mirror(np.zeros(size, row_type), engine.device)
        self.estimates = Mirror(np.zeros(size, _ESTIMATES), engine.device)
        self.row_bytes, self.estimate_bytes = (
            as_bytes(self.rows.array),
            as_bytes(self.estimates.array),
        )
        self.graphs = {
            update: (
                engine.graph(update.__name__, trainer.updates.bind(update, self._batch)),
                tally,
            )
            for update, tally in trainer.updates.tallies.items()
        }

    def _batch(self) -> Minibatch:
        rows, policy = self.rows.tensors, self._policy
        action = policy.action_map.flat(rows["action"])
        return Minibatch(policy.observe(rows["obs"]), action, **self.estimates.tensors)


class GraphRollout:
    """The sizes of a usual rollout's minibatches get graphs. Any other size runs eagerly."""

    rows: Array
    estimates: Array

    def __init__(
        self,
        trainer: Trainer,
        policy: OnPolicy,
        row_type: np.dtype[Any],
        usual_rows: int | None,
        batch_size: int | None,
        passes: int,
    ) -> None:
        self._trainer, self._policy, self._batch_size = trainer, policy, batch_size
        self.passes, self.rng = passes, trainer.rng
        engine = trainer.parts.engine
        sizes = {batch_size}
        if usual_rows:
            whole = min(batch_size or usual_rows, usual_rows)
            sizes = {whole, usual_rows % whole}
        self._stages = {
            n: _Stage(trainer, engine, row_type, n) for n in sorted(filter(None, sizes))
        }
        self._stage: _Stage | None = None
        # The user's own control flow may change an attribute between two updates.
        steers = any(name in vars(kind) for kind in users_classes(policy) for name in _CONTROL)
        self._notice_changes = engine.notice_changes if steers else lambda: None
        if type(policy).assess is not OnPolicy.assess:
            chunk = min(usual_rows or _ASSESS_ROWS, _ASSESS_ROWS)
            self._chunk = Mirror(np.zeros(chunk, row_type), engine.device)
            self._assessed = Mirror(np.zeros(chunk, _ASSESSED), engine.device)
            self._assess = engine.graph("assess", self._assess_chunk)

    def learn_from(self, rows: Array) -> None:
        self.rows, self.estimates = rows, np.zeros(len(rows), _ESTIMATES)
        self._policy.learn(self)
        self._notice_changes()

    def _assess_chunk(self) -> None:
        policy, rows = self._policy, self._chunk.tensors
        with torch.no_grad():
            obs, next_obs = policy.observe(rows["obs"]), policy.observe(rows["next_obs"])
            results = policy.assess(obs, policy.action_map.flat(rows["action"]), next_obs)
            for out, result in zip(self._assessed.tensors.values(), results, strict=True):
                out.copy_(result)

    def assess(self) -> Array:
        self._notice_changes()
        chunk, assessed = as_bytes(self._chunk.array), np.zeros(len(self.rows), _ASSESSED)
        for start in range(0, len(self.rows), len(chunk)):
            rows = as_bytes(self.rows)[start : start + len(chunk)]
            chunk[: len(rows)] = rows
            self._chunk.upload()
            self._assess.run()
            self._assessed.download()
            assessed[start : start + len(rows)] = self._assessed.array[: len(rows)]
        return assessed

    def minibatches(self) -> Iterator[None]:
        order = self.rng.permutation(len(self.rows))
        rows, estimates = as_bytes(self.rows), as_bytes(self.estimates)
        size = self._batch_size or len(order)
        for start in range(0, len(order), size):
            chosen = order[start : start + size]
            stage = self._stage = self._stages.get(len(chosen)) or self._eager_stage(len(chosen))
            rows.take(chosen, out=stage.row_bytes, mode="clip")
            estimates.take(chosen, out=stage.estimate_bytes, mode="clip")
            stage.rows.upload()
            stage.estimates.upload()
            self._trainer.gradient_steps += 1
            yield

    def _eager_stage(self, size: int) -> _Stage:
        never_compiled = Engine(self._trainer.parts.engine.device)
        return _Stage(self._trainer, never_compiled, self.rows.dtype, size)

    def run(self, update: Update) -> None:
        assert self._stage is not None, "run needs a minibatch"
        graph, tally = self._stage.graphs[update]
        self._notice_changes()
        graph.run()
        tally.count += 1

    def latest(self, update: Update, name: str) -> float:
        tally = self._trainer.updates.tallies[update]
        return float(tally.latest[tally.names.index(name)])
