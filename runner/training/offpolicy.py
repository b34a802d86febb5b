"""Collect into a replay buffer, and update at a fixed ratio."""

import logging
from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field

from runner.collect.actors import PolicyActor, WarmUpActor
from runner.collect.rounds import TensorRounds
from runner.collect.steps import Step
from runner.core.settings import Count, CountOrZero, NonNegative
from runner.core.spaces import Array
from runner.engine.routine import RoutineStep
from runner.policies.random import Random
from runner.replay import native
from runner.replay.prioritized import PrioritizedBuffer
from runner.training.learned_rewards import ReplayRewards
from runner.training.observed import ObservationFeed
from runner.training.offline import prepare_dataset
from runner.training.online import OnlineTrainer
from runner.training.replay_learner import ReplayLearner
from runner.training.trainer import Parts

log = logging.getLogger(__name__)

_MOST_IN_PYTHON = 256  # env steps at a time, since an env may turn slow, and Ctrl-C must wait


class OffPolicyTrainer(OnlineTrainer):
    """Collects into a replay buffer, and learns from it at a fixed ratio to the env steps."""

    kind = "offpolicy"
    works_ahead = True  # an env's step may be in flight during an update
    learner: ReplayLearner
    _random: PolicyActor

    def __init__(
        self,
        parts: Parts,
        *,
        update_per_step: Annotated[NonNegative, Field(le=1_000_000)],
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
        if update_per_step and not self._updates_due(self.total_steps):
            log.warning(
                f"This run ends before its first update, so it learns nothing. Its warm-up takes "
                f"{warmup_steps:,} steps, and trainer.total_steps is {self.total_steps:,}."
            )
        self._buffer.declare(self.actor.blank_extras)
        prior_data = parts.dataset if getattr(self.policy, "_needs_dataset", False) else None
        if prior_data is not None:
            prepare_dataset(prior_data, self.policy)
        self.learner = ReplayLearner(
            self.policy, parts.engine, parts.seed, parts.buffer, batch_size, prior_data
        )
        self._paying = ReplayRewards(self._rewards, self.learner) if self._rewards else None
        self.batch_rows = batch_size
        with torch.device(parts.engine.device):
            random = Random(self.envs.observation_space, self.envs.action_space)
        self._random = PolicyActor(random, self.envs.num_envs, parts.engine, self.exploration)
        self.collector.buffer = self._buffer
        self._beta_steps: Iterator[int] = iter(())  # at which beta is yet to be set
        self._user_hook, self._feed = self.collector.on_step, None
        if self.policy.normalizer is not None:
            self._feed = ObservationFeed(
                self.policy.normalizer, parts.engine, self.envs.rows["obs"]
            )
            self.collector.on_step = self._track_observations

    def _track_observations(self, step: Step) -> None:
        if self._user_hook is not None:
            self._user_hook(step)
        self._observe(step.rows["obs"])

    def _observe(self, obs: Array) -> None:
        assert self._feed is not None
        for form in self._buffer._as_replayed(obs):
            self._feed.add(form)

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
        self._learn()

    def _has_rows(self) -> bool:
        return len(self._buffer) > 0

    def _learn(self) -> None:
        if self._moves_beta:
            self._beta_steps = iter([self.step])
            self._follow_beta()
        if self._paying:
            self._paying.learn(self.env_steps)
        self.learner.learn(self._updates_due(self.env_steps) - self.learner.gradient_steps)

    def _follow_beta(self) -> None:
        assert isinstance(self._buffer, PrioritizedBuffer)
        self._buffer.beta = self._buffer.beta_schedule(next(self._beta_steps), self.total_steps)

    @property
    def _moves_beta(self) -> bool:
        buffer = self._buffer
        return isinstance(buffer, PrioritizedBuffer) and not buffer.beta_schedule.constant

    def advance_many(self, most: int, until: int) -> int:
        if most == 1 or len(gradient_steps := self._plan(most, until)) == 0:
            return super().advance_many(most, until)
        collects, each = len(gradient_steps), self.step_per_collect
        steps = range(self.step, self.step + (collects + 1) * each, each)
        self.moving_rates.plan(steps[:-1], self.total_steps)
        self._beta_steps, self.collector.actor = iter(steps[1:]), self.actor
        before, after = self.moving_rates.steps, [self._follow_beta] * self._moves_beta
        if self._rounds and self._collects_natively():
            rounds = each // self.envs.num_envs
            with self._rounds.recording(collects * rounds, self._count):
                self.learner.learn_between([*before, *self._round * rounds, *after], gradient_steps)
        else:
            self.learner.learn_between([*before, self.collect, *after], gradient_steps)
        return collects

    def _plan(self, most: int, until: int) -> Array:
        """Return the gradient steps after each collect that one native loop may take, if any."""
        step, each, learner = self.step, self.step_per_collect, self.learner
        is_regular = step >= self._warmup_steps and not self.episode_per_collect
        room = self._rounds.most * self.envs.num_envs if self._rounds else _MOST_IN_PYTHON
        if not isinstance(self._rounds, TensorRounds):
            room = min(room, _MOST_IN_PYTHON)
        count = min(most, -((step - until) // each), min(room, self.total_steps - step) // each)
        if self._paying:
            count = min(count, (self._paying.last_quiet_step() - step) // each)
        if not (is_regular and count > 1 and self.parts.engine.is_native) or self._user_hook:
            return np.zeros(0, int)
        due = [self._updates_due(step + each * collect) for collect in range(1, count + 1)]
        totals = np.maximum(due, learner.gradient_steps) - learner.gradient_steps
        return np.diff(totals[totals <= learner.most_in_a_row], prepend=0)

    def _collects_natively(self) -> bool:
        is_whole = self.step_per_collect % self.envs.num_envs == 0
        needs_python = self._buffer.extras or self.parts.curriculum
        return is_whole and not needs_python and bool(self._round)

    @cached_property
    def _round(self) -> list[RoutineStep]:
        """A step of every env, into the buffer. Empty if only Python can add to that."""
        assert self._rounds
        rows = self._rounds.rows
        if (add := native.adder(self._buffer, rows)) is None:
            return []
        observing = self._feed.steps(rows["obs"]) if self._feed else []
        if observing and len(self._buffer._as_replayed(rows["obs"])) > 1:
            observing = [lambda: self._observe(rows["obs"])]
        return [*self._rounds.steps, *observing, add]

    def planned_calls(self) -> tuple[int, int]:
        acts = self.total_steps // min(self.envs.num_envs, self.step_per_collect)
        return acts, self._updates_due(self.total_steps)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"buffer": self._buffer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._buffer.load_state_dict(state["buffer"])  # first: a lost env truncates its episode
        super().load_state_dict(state)
