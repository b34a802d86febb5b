"""Collect a rollout, learn from it, and drop it."""

import logging
import math
from typing import Any

from runner.core import ranks
from runner.core.memory import check_fits
from runner.core.settings import Count
from runner.policies.base import Policy
from runner.policies.on_policy import OnPolicy
from runner.replay.trajectories import Trajectories
from runner.training.learned_rewards import RolloutRewards
from runner.training.learner import Learner
from runner.training.online import OnlineTrainer
from runner.training.rollout_learner import RolloutLearner
from runner.training.trainer import Parts

log = logging.getLogger(__name__)


class OnPolicyTrainer(OnlineTrainer):
    """Collects a rollout, learns from it, and drops it."""

    kind = "onpolicy"

    def __init__(
        self, parts: Parts, *, repeat_per_collect: Count, batch_size: Count | None, **settings: Any
    ) -> None:
        super().__init__(parts, **settings)
        usual = None if self.episode_per_collect else self.step_per_collect // ranks.size()
        if type(self.policy).make_sampler is not Policy.make_sampler:
            log.warning("The on-policy trainer ignores make_sampler, and draws minibatches.")
        rows = self.collector.row_type
        if usual:
            what = f"A rollout of {usual:,} steps"
            check_fits(3 * usual * rows.itemsize, what, "Lower trainer.step_per_collect.")
        self._store = Trajectories(rows, usual or 1024)
        self.collector.buffer = self._store
        self._paying = RolloutRewards(self._rewards, parts.engine, rows) if self._rewards else None
        self._passes = repeat_per_collect
        self.batch_rows = min(batch_size or self.step_per_collect, self.step_per_collect)
        if memory := self.policy._recurrence:
            self._warn_of_short_sequences(memory.length, usual, batch_size)
        if isinstance(policy := self.policy, OnPolicy):
            self.learner = RolloutLearner(
                policy, parts.engine, parts.seed, rows, usual, batch_size, self._passes
            )
        else:  # such as the random policy
            self.learner = Learner(policy, parts.engine, parts.seed)

    def _warn_of_short_sequences(self, length: int, rows: int | None, batch: int | None) -> None:
        limits = {
            "trainer.batch_size": batch,
            "each env's share of trainer.step_per_collect": rows and -(-rows // self.envs.num_envs),
        }
        for name, limit in limits.items():
            if limit and limit < length:
                log.warning(
                    f"policy.sequence_length is {length}, but {name} is {limit}, so no gradient "
                    "flows further back than that."
                )

    def advance(self) -> None:
        self.follow_schedules()
        self.collect()
        self._learn()

    def _has_rows(self) -> bool:
        return len(self._store) > 0

    def _learn(self) -> None:
        rows = self._store.by_env()
        self._store.clear()
        if self._paying:
            self._paying.apply(rows, self.env_steps)
        if isinstance(self.learner, RolloutLearner):
            self.learner.learn(rows)
        # Only now, so that the rollout is learned from as the policy saw it when it acted.
        if self.policy.normalizer is not None:
            self.policy.normalizer.add(rows["obs"])

    def planned_calls(self) -> tuple[int, int]:
        updates = math.ceil(self.total_steps / self.batch_rows) * self._passes
        cost = self.policy.step_cost if isinstance(self.policy, OnPolicy) else 0
        return self.total_steps // self.envs.num_envs, updates * cost
