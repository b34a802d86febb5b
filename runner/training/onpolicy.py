"""Collect a rollout, learn from it, and drop it."""

import math
from typing import Any

from runner.data.memory import check_fits
from runner.data.trajectories import Trajectories
from runner.engine import ranks
from runner.policies.on_policy import OnPolicy
from runner.settings import Count
from runner.training.online import OnlineTrainer
from runner.training.rollout import GraphRollout
from runner.training.trainer import Parts


class OnPolicyTrainer(OnlineTrainer):
    kind = "onpolicy"

    def __init__(
        self, parts: Parts, *, repeat_per_collect: Count, batch_size: Count | None, **settings: Any
    ) -> None:
        super().__init__(parts, **settings)
        usual = None if self.episode_per_collect else self.step_per_collect // ranks.size()
        rows = self.envs.rows.dtype
        if usual:
            what = f"A rollout of {usual:,} steps"
            check_fits(3 * usual * rows.itemsize, what, "Lower trainer.step_per_collect.")
        self._store = Trajectories(rows, usual or 1024)
        self.collector.buffer = self._store
        self._passes = repeat_per_collect
        self.batch_rows = min(batch_size or self.step_per_collect, self.step_per_collect)
        self._rollout = None
        if isinstance(self.policy, OnPolicy):
            self._rollout = GraphRollout(self, self.policy, rows, usual, batch_size, self._passes)

    def advance(self) -> None:
        self.follow_schedules()
        self.collect()
        rows = self._store.by_env()
        self._store.clear()
        if self._rollout is not None:
            self._rollout.learn_from(rows)
        # Only now, so that the rollout is learned from as the policy saw it when it acted.
        if self.policy.normalizer is not None:
            self.policy.normalizer.add(rows["obs"])

    def planned_calls(self) -> tuple[int, int]:
        updates = math.ceil(self.total_steps / self.batch_rows) * self._passes
        cost = self.policy.step_cost if isinstance(self.policy, OnPolicy) else 0
        return self.total_steps // self.envs.num_envs, updates * cost
