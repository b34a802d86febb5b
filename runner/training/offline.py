"""Update on a fixed dataset."""

import logging
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from runner.core.errors import UsageError
from runner.core.settings import Count, NonNegative
from runner.core.spaces import Array, Space, leaves, pick
from runner.core.spaces.masks import MASK, choice_sizes, has_mask
from runner.datasets.dataset import Dataset
from runner.policies.base import Policy
from runner.training.held_out import HeldOut, choose_held_out
from runner.training.replay_learner import FEWEST_IN_A_ROW, ReplayLearner
from runner.training.trainer import Parts, Trainer

log = logging.getLogger(__name__)

_CHUNK_BYTES = 1 << 24
_SOME_ROWS = 32


class OfflineTrainer(Trainer):
    """Learns from a fixed dataset. Its budget counts gradient steps."""

    kind = "offline"
    unit = "gradient steps"
    learner: ReplayLearner

    def __init__(
        self,
        parts: Parts,
        *,
        batch_size: Count,
        held_out: Annotated[NonNegative, Field(lt=0.5)],
        **settings: Any,
    ) -> None:
        super().__init__(parts, **settings)
        dataset = parts.buffer
        assert isinstance(dataset, Dataset)
        self._name = dataset.name
        self._fingerprint = dataset.fingerprint  # before any row is changed
        held = _set_apart(dataset, held_out)
        prepare_dataset(dataset, self.policy, held)
        self.learner = ReplayLearner(self.policy, parts.engine, parts.seed, dataset, batch_size)
        self.learner.sampler.hold_out(held)
        self.batch_rows, self._held_out = batch_size, None
        if held.any():
            self._held_out = HeldOut(self.learner, held, batch_size)
        elif held_out:
            log.info(
                "The dataset is too small to hold any of it out, so there is no held-out loss."
            )

    @property
    def step(self) -> int:
        return self.learner.gradient_steps

    def advance(self) -> None:
        self.follow_schedules()
        self.learner.learn(1)

    def advance_many(self, most: int, until: int) -> int:
        count = min(most, until - self.step, self.learner.most_in_a_row)
        if count < FEWEST_IN_A_ROW or not self.parts.engine.is_native:
            return super().advance_many(most, until)
        self.moving_rates.plan(range(self.step, self.step + count), self.total_steps)
        self.learner.learn_between(self.moving_rates.steps, np.ones(count, int))
        return count

    def planned_calls(self) -> tuple[int, int]:
        return 0, self.total_steps

    def observations(self) -> Array:
        rows = self.learner.sampler.indices()
        return self.learner.sampler.buffer.get(rows[:: 1 + len(rows) // _SOME_ROWS])["obs"]

    def drain_metrics(self) -> dict[str, float]:
        metrics = super().drain_metrics()
        epoch_ends = self.step % self.step_per_epoch == 0 or self.step >= self.total_steps
        if self._held_out is not None and epoch_ends:
            metrics |= self._held_out.losses()
        return metrics

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"dataset": self._fingerprint}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if state["dataset"] != self._fingerprint:
            self.inexact_reasons.append(
                f"the dataset has changed: {self._name} has other rows than before"
            )


def prepare_dataset(dataset: Dataset, policy: Policy, held: Array | None = None) -> None:
    """Put the actions on the policy's scale, and show its normaliser the rows that are not held."""
    step = max(1, _CHUNK_BYTES // dataset.row_type.itemsize)
    masked = has_mask(policy.observation_space)
    for start in range(0, len(dataset), step):
        rows = dataset.rows[start : start + step]
        if not dataset.scaled_actions:
            policy.action_map.scale_in_place(rows["action"])
        if masked and not policy.action_map.continuous:
            _check_allowed(rows, policy.action_space, start, dataset.name)
        trained = np.ones(len(rows), bool) if held is None else ~held[start : start + step]
        if policy.normalizer is not None and trained.any():
            policy.normalizer.add(rows["obs"][trained])
    dataset.scaled_actions = True


def _set_apart(dataset: Dataset, share: float) -> Array:
    """Flag the held-out rows, and end any episode that runs into them, for n-step returns."""
    rows, held = dataset.rows, choose_held_out(dataset.ends(), share)
    borders = np.flatnonzero(np.diff(held))
    rows["truncated"][borders] |= ~rows["terminated"][borders]
    return held


def _check_allowed(rows: Array, space: Space, first_row: int, name: str) -> None:
    """Refuse data that takes a masked action: its likelihood is 0, so no loss means anything."""
    parts = (pick(rows["action"], path) for path, leaf in leaves(space) if choice_sizes(leaf))
    chosen = np.concatenate([part.reshape(len(rows), -1) for part in parts], 1)
    places = chosen + np.cumsum([0, *choice_sizes(space)[:-1]])
    forbidden = np.flatnonzero((np.take_along_axis(rows["obs"][MASK], places, 1) == 0).any(1))
    if len(forbidden):
        raise UsageError(
            f"{name}: row {first_row + forbidden[0]:,} takes an action that its {MASK} "
            "forbids. A mask is 1 for the actions that are allowed."
        )
