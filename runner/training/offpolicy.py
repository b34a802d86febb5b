"""Collect into a replay buffer, and update at a fixed ratio."""

from fractions import Fraction
from typing import Any

import torch

from runner.collect.actors import PolicyActor, WarmUpActor
from runner.collect.steps import Step
from runner.core.settings import Count, CountOrZero, NonNegative
from runner.policies.random import Random
from runner.replay.prioritized import PrioritizedBuffer
from runner.training.online import OnlineTrainer
from runner.training.replay_learner import ReplayLearner
from runner.training.trainer import Parts


class OffPolicyTrainer(OnlineTrainer):
    """Collects into a replay buffer, and learns from it at a fixed ratio to the env steps."""

    kind = "offpolicy"
    works_ahead = True  # an env's step may be in flight during an update
    learner: ReplayLearner

    def __init__(
        self,
        parts: Parts,
        *,
        update_per_step: NonNegative,
        warmup_steps: CountOrZero,
        batch_size: Count,
        **settings: Any,
    ) -> None:
        super().__init__(parts, **settings)
        assert parts.buffer is not None
        self._buffer, self._warmup_steps = parts.buffer, warmup_steps
        # In floats, 0.29 * 100 is just under 29.
        ratio = Fraction(update_per_step).limit_denominator(10**9)
        self._updates, self._per_steps = ratio.as_integer_ratio()
        self._buffer.declare(self.actor.blank_extras)
        self.learner = ReplayLearner(
            self.policy, parts.engine, parts.seed, parts.buffer, batch_size
        )
        self.batch_rows = batch_size
        with torch.device(parts.engine.device):
            random = Random(self.envs.observation_space, self.envs.action_space)
        self._random = PolicyActor(random, self.envs.num_envs, parts.engine, self.exploration)
        self.collector.buffer = self._buffer
        if self.policy.normalizer is not None:
            self._user_hook = self.collector.on_step
            self.collector.on_step = self._track_observations

    def _track_observations(self, step: Step) -> None:
        if self._user_hook is not None:
            self._user_hook(step)
        assert self.policy.normalizer is not None
        self.policy.normalizer.add(step.rows["obs"])

    def _updates_due(self, env_steps: int) -> int:
        return max(0, env_steps - self._warmup_steps) * self._updates // self._per_steps

    def advance(self) -> None:
        self.follow_schedules()
        warm_up = (self._warmup_steps - self.env_steps) // self.ranks  # steps that are left of it
        if warm_up > 0:
            warm_up -= self.collector.under_way
        self.collector.actor = (
            WarmUpActor(self._random, warm_up, self.actor) if warm_up > 0 else self.actor
        )
        self.collect()
        if isinstance(self._buffer, PrioritizedBuffer) and not self._buffer.beta_schedule.constant:
            self._buffer.beta = self._buffer.beta_schedule(self.step, self.total_steps)
        self.learner.learn(self._updates_due(self.env_steps) - self.learner.gradient_steps)

    def planned_calls(self) -> tuple[int, int]:
        acts = self.total_steps // min(self.envs.num_envs, self.step_per_collect)
        return acts, self._updates_due(self.total_steps)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"buffer": self._buffer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._buffer.load_state_dict(state["buffer"])  # first: a lost env truncates its episode
        super().load_state_dict(state)
