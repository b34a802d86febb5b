"""Gradient steps on batches from a buffer."""

import numpy as np

from runner.data.buffer import Buffer, Sample
from runner.data.memory import check_fits
from runner.engine.mirror import Mirror
from runner.policies.base import Batch
from runner.training.trainer import Trainer


class Replay:
    def __init__(self, trainer: Trainer, buffer: Buffer, batch_size: int) -> None:
        what = f"A batch of {batch_size:,} rows"
        check_fits(batch_size * buffer.row_type.itemsize, what, "Lower trainer.batch_size.")
        self._trainer, self._policy, self._buffer = trainer, trainer.policy, buffer
        trainer.batch_rows = batch_size
        engine, updates = trainer.parts.engine, trainer.updates
        self._sample = Sample(buffer.row_type, batch_size)
        self._rows = Mirror(self._sample.rows, engine.device)
        self._factors = Mirror(self._sample.factors, engine.device)
        self._errors = Mirror(np.zeros(batch_size, np.float32), engine.device)
        self._graphs = [
            (
                engine.graph(
                    update.__name__, updates.bind(update, self._batch, self._errors.tensors)
                ),
                updates.tallies[update],
                period,
            )
            for update, period in self._policy.updates()
        ]

    def _batch(self) -> Batch:
        policy, rows, factors = self._policy, self._rows.tensors, self._factors.tensors
        return Batch(
            obs=policy.observe(rows["obs"]),
            action=policy.action_map.flat(rows["action"]),
            reward=rows["reward"],
            next_obs=policy.observe(rows["next_obs"]),
            discount=factors["discount"],
            weight=factors["weight"],
        )

    def step(self) -> None:
        trainer, policy = self._trainer, self._policy
        self._buffer.draw(self._sample, trainer.rng)
        self._buffer.read(self._sample, policy.gamma, policy.n_step)
        self._rows.upload()
        self._factors.upload()
        trainer.gradient_steps += 1
        for graph, tally, period in self._graphs:
            if trainer.gradient_steps % period == 0:
                graph.run()
                tally.count += 1
