"""Gradient steps on batches from a buffer."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from runner.data.buffer import Buffer, Sample
from runner.data.dataset import Dataset
from runner.data.memory import block_rows, blocks, check_fits
from runner.data.prioritized import PrioritizedBuffer
from runner.engine import ranks
from runner.engine.mirror import Mirror
from runner.errors import TrainingError, UsageError
from runner.policies.base import Batch, Policy
from runner.spaces import Array
from runner.training.trainer import Trainer

_UNSET = -np.inf  # stays in the errors if no update reports any


def as_batch(policy: Policy, rows: Any, factors: Any) -> Batch:
    """From the tensors that mirror a sample's rows and factors."""
    return Batch(
        obs=policy.observe(rows["obs"]),
        action=policy.action_map.flat(rows["action"]),
        reward=rows["reward"],
        next_obs=policy.observe(rows["next_obs"]),
        discount=factors["discount"],
        weight=factors["weight"],
    )


def scale_actions(rows: Array, policy: Policy) -> None:
    """In place. A dataset holds the env's actions, and a policy learns on its own scale."""
    actions = torch.tensor(rows["action"], device=policy.action_map.low.device)
    rows["action"] = policy.action_map.inverse(actions).cpu().numpy()


def start_from(data: Dataset, buffer: Buffer, policy: Policy) -> None:
    """Give each env of each rank an equal stretch of the data, as if the policy had played it."""
    ends, own = data.ends(), ranks.rank() * buffer.num_envs + np.arange(buffer.num_envs + 1)
    shares = own * len(data) // (ranks.size() * buffer.num_envs)
    for env_id, (start, stop) in enumerate(itertools.pairwise(shares.tolist())):
        for block in blocks(stop - start, block_rows(data.rows)):
            places = np.arange(start + block.start, start + block.stop)
            rows = data.get(places)
            scale_actions(rows, policy)
            rows["truncated"] |= ends[places] & ~rows["terminated"]
            buffer.extend(env_id, rows)
        buffer.truncate(env_id)
    if policy.normalizer is not None:
        for block in blocks(len(data), block_rows(data.rows)):  # alike on every rank
            policy.normalizer.add(data.rows["obs"][block])


class Replay:
    """`draw` chooses a sample's indices, in place of the buffer."""

    def __init__(
        self,
        trainer: Trainer,
        buffer: Buffer,
        batch_size: int,
        draw: Callable[[Sample, np.random.Generator], None] | None = None,
    ) -> None:
        what = f"A batch of {batch_size:,} rows"
        check_fits(batch_size * buffer.row_type.itemsize, what, "Lower trainer.batch_size.")
        self._trainer, self._policy, self._buffer = trainer, trainer.policy, buffer
        self._draw = draw or buffer.draw
        buffer.scaled_actions = True
        trainer.batch_rows = batch_size
        engine, updates = trainer.parts.engine, trainer.updates
        self._sample = Sample(buffer.row_type, batch_size)
        self._rows = Mirror(self._sample.rows, engine.device)
        self._factors = Mirror(self._sample.factors, engine.device)
        self._errors = Mirror(np.full(batch_size, _UNSET, np.float32), engine.device)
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
        prioritized = isinstance(buffer, PrioritizedBuffer) and self._graphs
        self.step = self._prioritized_step if prioritized else self._step

    def _batch(self) -> Batch:
        return as_batch(self._policy, self._rows.tensors, self._factors.tensors)

    def _step(self) -> None:
        trainer, policy = self._trainer, self._policy
        self._draw(self._sample, trainer.rng)
        self._buffer.read(self._sample, policy.gamma, policy.n_step)
        self._rows.upload()
        self._factors.upload()
        trainer.gradient_steps += 1
        for graph, tally, period in self._graphs:
            if trainer.gradient_steps % period == 0:
                graph.run()
                tally.count += 1

    def _prioritized_step(self) -> None:
        trainer, buffer = self._trainer, self._buffer
        assert isinstance(buffer, PrioritizedBuffer)
        if not buffer.beta_schedule.constant:
            buffer.beta = buffer.beta_schedule(trainer.step, trainer.total_steps)
        self._step()
        self._errors.download()
        if buffer.learn_from(self._sample.indices, self._errors.array):
            return
        if (self._errors.array == _UNSET).all():
            raise UsageError(
                "buffer=prioritized needs a td_error from every gradient step, and "
                f"{type(self._policy).__name__} returns none. Use buffer=uniform."
            )
        raise TrainingError(
            f"td_error is not finite at gradient step {trainer.gradient_steps:,}. "
            "The policy has diverged: try a lower policy.lr."
        )
