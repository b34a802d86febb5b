"""Gradient steps on batches from a buffer or a dataset."""

import numpy as np

from runner.core.errors import TrainingError, UsageError
from runner.core.memory import check_fits
from runner.engine.graphs import Engine
from runner.engine.mirror import Mirror
from runner.policies.base import Batch, Policy
from runner.replay.buffer import Buffer
from runner.replay.prioritized import PrioritizedBuffer
from runner.replay.samplers import Sampler
from runner.replay.windows import WindowSampler
from runner.training.learner import BatchTensors, Learner

_UNSET = -np.inf  # stays in the TD errors if no update reports any


class ReplayLearner(Learner):
    """Learns from the transitions that the policy's sampler draws."""

    def __init__(
        self, policy: Policy, engine: Engine, seed: int, buffer: Buffer, batch_size: int
    ) -> None:
        super().__init__(policy, engine, seed)
        what = f"A batch of {batch_size:,} rows"
        check_fits(batch_size * buffer.row_type.itemsize, what, "Lower trainer.batch_size.")
        buffer.scaled_actions = True  # a saved buffer says so, and loading maps them back
        self.sampler = policy.make_sampler(buffer, batch_size)
        if not isinstance(self.sampler, Sampler):
            raise UsageError(f"make_sampler must return a Sampler, and not {self.sampler!r}.")
        if policy._recurrence and type(self.sampler) is not WindowSampler:
            raise UsageError(
                "policy.memory learns from windows of consecutive steps, so it cannot be used with "
                f"{type(policy).__name__}'s own make_sampler."
            )
        sample = self.sampler.sample
        self._tensors = BatchTensors(
            self, Batch, sample.rows, sample.factors, self.sampler._context
        )
        self._td_errors = Mirror(np.full(batch_size, _UNSET, np.float32), engine.device)
        self._updates = [
            (
                self._graph(engine, update, self._tensors, self._td_errors.tensors),
                self._tallies[update],
                period,
            )
            for update, period in policy.updates()
        ]

    def learn(self, gradient_steps: int) -> None:
        """Take this many gradient steps, each on a new batch."""
        sampler, policy = self.sampler, self.policy
        for _ in range(gradient_steps):
            if type(sampler) in (Sampler, WindowSampler):
                sampler.draw(self.rng)
                sampler.read(policy.gamma, policy.n_step)
            else:
                sampler.fill_checked(self.rng, policy.gamma, policy.n_step)
            self._tensors.upload()
            self.gradient_steps += 1
            for graph, tally, period in self._updates:
                if self.gradient_steps % period == 0:
                    graph.run()
                    tally.count += 1
            if isinstance(sampler.buffer, PrioritizedBuffer) and self._updates:
                self._update_priorities(sampler.buffer)

    def _update_priorities(self, buffer: PrioritizedBuffer) -> None:
        self._td_errors.download()
        if buffer.update_priorities(self.sampler.sample.indices, self._td_errors.array):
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
