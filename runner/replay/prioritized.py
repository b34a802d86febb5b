"""Proportional prioritised replay (Schaul et al., 2016)."""

import dataclasses
import json
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from runner.core.schedules import Schedule
from runner.core.settings import Count, Fraction, ScheduledFraction
from runner.core.spaces import Array, Space
from runner.replay.buffer import Buffer, Sample

_LEAST_PRIORITY = 1e-6  # so that a row without error can still be drawn


class PrioritizedBuffer(Buffer):
    """Draws a row in proportion to its priority to the power of `alpha`.

    A new row has the highest priority so far. Its weight is its chance to the power of `-beta`,
    over the largest such value in the batch.
    """

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        num_envs: int = 1,
        *,
        size: Count,
        alpha: Fraction,
        beta: ScheduledFraction,
    ) -> None:
        from runner.replay import sumtree  # Numba takes most of a second to import

        super().__init__(observation_space, action_space, num_envs, size=size)
        self._alpha, self.beta_schedule = alpha, Schedule.parse(beta)
        self.beta = self.beta_schedule.start
        self._sumtree, self._tree = sumtree, sumtree.empty(len(self.rows))
        self._leaves = self._tree[len(self._tree) // 2 :]  # priorities, to the power of alpha
        self._highest = 1.0
        self._entered = self._added.tobytes()

    @property
    def alpha(self) -> float:
        return self._alpha

    def clear(self) -> None:
        super().clear()
        self._tree.fill(0)
        self._highest, self._entered = 1.0, self._added.tobytes()

    def _enter_new_rows(self) -> None:
        """Left until the tree is needed, so that adding costs what it does without one."""
        if self._entered == self._added.tobytes():
            return
        capacity, entered = self._capacity, np.frombuffer(self._entered, np.int64)
        for env_id in (entered != np.asarray(self._added)).nonzero()[0].tolist():
            added = self._added[env_id]
            serial = max(int(entered[env_id]), added - capacity)
            while serial < added:
                count = min(added - serial, capacity - serial % capacity)
                start = self._place(env_id, serial)
                self._leaves[start : start + count] = self._highest
                self._sumtree.refresh(self._tree, start, start + count)
                serial += count
        self._entered = self._added.tobytes()

    def chances(self, indices: ArrayLike) -> Array:
        """Return how likely one draw is to choose each of these rows."""
        self._enter_new_rows()
        chances: Array = self._leaves[self.checked(indices)] / self._tree[1]
        return chances

    def set_priorities(self, indices: ArrayLike, errors: ArrayLike) -> None:
        """Set each row's priority to the size of its error."""
        stored = self.checked(indices)
        sizes = np.broadcast_to(np.asarray(errors, np.float64), stored.shape)
        if stored.size and not self.update_priorities(stored.ravel(), sizes.ravel()):
            raise ValueError("priorities must be finite")

    def update_priorities(self, indices: Array, errors: Array) -> bool:
        """Set the priorities of rows that were just drawn.

        Return False if an error is not finite.
        """
        values = np.abs(errors, dtype=np.float64)
        if not math.isfinite(largest := float(values.max())):
            return False
        self._enter_new_rows()
        np.maximum(values, _LEAST_PRIORITY, out=values)
        values **= self._alpha
        self._sumtree.assign(self._tree, indices, values)
        self._highest = max(self._highest, largest**self._alpha)
        return True

    def draw(self, sample: Sample, rng: np.random.Generator) -> None:
        self._enter_new_rows()
        if not self._tree[1]:
            raise ValueError("the buffer is empty")
        self._sumtree.find(self._tree, rng.random(out=sample._draws), sample.indices)
        drawn = self._leaves[sample.indices]
        sample.weight[:] = (drawn.min(initial=np.inf) / drawn) ** self.beta

    def _draw_without(self, left_out: Array, sample: Sample, rng: np.random.Generator) -> None:
        self._enter_new_rows()
        kept = self._leaves[left_out]
        self._sumtree.assign(self._tree, left_out, np.zeros(len(left_out)))
        try:
            self.draw(sample, rng)
        finally:
            self._sumtree.assign(self._tree, left_out, kept)

    def _save_layout(self, file: Any) -> None:
        super()._save_layout(file)
        self._enter_new_rows()
        group, schedule = file["buffer"], json.dumps(dataclasses.asdict(self.beta_schedule))
        group.attrs.update(
            alpha=self.alpha, beta=self.beta, beta_schedule=schedule, highest=self._highest
        )
        group["priorities"] = self._leaves[self.indices()]

    def state_dict(self) -> dict[str, Any]:
        self._enter_new_rows()
        own = {"leaves": self._filled(self._leaves), "highest": self._highest, "beta": self.beta}
        return super().state_dict() | own

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._refill(self._leaves, state["leaves"])
        self._take_up(state["highest"], state["beta"])

    def _take_up(self, highest: float, beta: float) -> None:
        """Carry on from leaves that have been filled in."""
        self._sumtree.refresh(self._tree, 0, len(self._leaves))
        self._highest, self.beta, self._entered = highest, beta, self._added.tobytes()
