"""A run's learned rewards, and how they reach a rollout or a replayed batch.

The stores keep the env's rewards. Only what a policy learns from is changed.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.core.errors import UsageError
from runner.core.spaces import Array
from runner.core.spaces.records import as_bytes
from runner.engine.graphs import Engine, Graph
from runner.engine.mirror import Mirror
from runner.replay.buffer import Buffer, Sample
from runner.replay.hindsight import HindsightBuffer, HindsightSampler
from runner.replay.samplers import Sampler
from runner.replay.windows import WindowSampler
from runner.training.replay_learner import ReplayLearner
from runner.training.reward_learner import RewardLearner

_CHUNK_ROWS = 256


def _paying(
    learners: Sequence[RewardLearner], rows: dict[str, Any], discounts: Tensor, total: Tensor
) -> list[Graph]:
    """Return the graphs that in turn make the policy's rewards of the env's, in `total`."""
    replaces = any(each.reward.replaces_env_reward for each in learners)
    return [
        each.paying(rows, discounts, total, clears=replaces and each is learners[0])
        for each in learners
    ]


class RolloutRewards:
    """Trains the rewards on a rollout, and then pays its rows, in chunks of a fixed size."""

    def __init__(
        self, learners: Sequence[RewardLearner], engine: Engine, row_type: np.dtype[Any]
    ) -> None:
        self._learners = learners
        self._rows = Mirror(np.zeros(_CHUNK_ROWS, row_type), engine.device)
        self._in_use = Mirror(np.ones((1, _CHUNK_ROWS), np.float32), engine.device)
        rows = self._rows.tensors
        self._graphs = _paying(learners, rows, self._in_use.tensors, rows["reward"])

    def apply(self, rows: Array, env_steps: int) -> None:
        """Run the updates that are due at this step, and change the rows' rewards in place."""
        given, chunk = as_bytes(rows), as_bytes(self._rows.array)

        def draw(sample: Sample, rng: np.random.Generator) -> None:
            given.take(rng.integers(len(rows), size=len(sample.rows)), out=sample._bytes)

        for learner in self._learners:
            learner.learn(env_steps, draw)
        for start in range(0, len(rows), _CHUNK_ROWS):
            places = np.arange(start, start + _CHUNK_ROWS)
            given.take(places, out=chunk, mode="wrap")
            self._in_use.array[:] = places < len(rows)
            self._rows.upload()
            self._in_use.upload()
            for graph in self._graphs:
                graph.run()
            self._rows.download()
            rows["reward"][start : start + _CHUNK_ROWS] = self._rows.array["reward"][
                : len(rows) - start
            ]


class ReplayRewards:
    """Trains the rewards on a buffer, and pays each batch of `replay` as they then stand."""

    def __init__(self, learners: Sequence[RewardLearner], replay: ReplayLearner) -> None:
        engine, policy, sampler = replay.engine, replay.policy, replay.sampler
        batch = replay._tensors._columns
        self._learners, self._policy, self._sampler = learners, policy, sampler
        self._relabellers: dict[int, HindsightSampler] = {}  # by the size of a reward's batch
        self._n_step, size = policy.n_step, len(sampler.sample.rows)
        rows, discounts = batch, torch.ones(1, size, device=engine.device)
        if self._n_step > 1:
            _check_reads_plainly(sampler)
            self._window = Sample(sampler.buffer.row_type, self._n_step * size)
            self._rows = Mirror(self._window.rows, engine.device)
            self._discounts = Mirror(np.ones((self._n_step, size), np.float32), engine.device)
            rows, discounts = self._rows.tensors, self._discounts.tensors
            replay.after_filling.append(self._read_windows)
        replay.after_filling += _paying(learners, rows, discounts, batch["reward"])

    def _read_windows(self) -> None:
        """Fetch every step of each n-step return, since each has a learned reward of its own."""
        buffer, indices = self._sampler.buffer, self._sampler.sample.indices
        window, inside = buffer._window(indices, self._n_step)
        self._window.indices[:] = np.where(inside, window, indices).ravel()
        buffer.read(self._window, 1.0)
        self._discounts.array[:] = inside * self._policy.gamma ** np.arange(self._n_step)[:, None]
        self._rows.upload()
        self._discounts.upload()

    def learn(self, env_steps: int) -> None:
        """Run the updates that are due at this step."""
        if self._policy.n_step != self._n_step:
            raise UsageError("With reward=, policy.n_step cannot change during a run.")
        for learner in self._learners:
            learner.learn(env_steps, self._draw)

    def _draw(self, sample: Sample, rng: np.random.Generator) -> None:
        buffer, size = self._sampler.buffer, len(sample.rows)
        if not isinstance(buffer, HindsightBuffer):
            # Uniformly: priorities would skew what counts as seen, or as the policy's.
            Buffer.draw(buffer, sample, rng)
            Buffer.read(buffer, sample, 1.0)
            return
        # It pays relabelled rows, and would take them all for strange if it never learned from any.
        if size not in self._relabellers:
            self._relabellers[size] = HindsightSampler(buffer, size)
        sampler = self._relabellers[size]
        sampler.draw(rng)
        sampler.read(1.0, 1)
        sample._bytes[:] = sampler.sample._bytes

    def last_quiet_step(self) -> int:
        """Return the highest count of env steps at which `learn` has nothing to do."""
        if self._policy.n_step != self._n_step:
            return 0
        return min(each.last_quiet_step() for each in self._learners)


def _check_reads_plainly(sampler: Sampler) -> None:
    """Refuse n-step returns whose steps are not those that follow each drawn row in the buffer."""
    is_plain = type(sampler).read in (Sampler.read, WindowSampler.read)
    if not is_plain or type(sampler.buffer).read is not Buffer.read:
        reader = type(sampler.buffer if is_plain else sampler).__name__
        raise UsageError(
            f"reward= pays each step of an n-step return, and {reader} does not show those steps. "
            "Set policy.n_step=1."
        )
