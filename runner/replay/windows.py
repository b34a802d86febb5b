"""Samplers for a policy with memory. Their batches are lanes of consecutive steps.

A lane runs on past the end of an episode into whatever is stored next, and `restart` marks that
place. So every row of a batch is a real one, and all rows are drawn equally often.
"""

from typing import Any

import numpy as np

from runner.core.errors import UsageError
from runner.core.spaces import Array
from runner.replay.buffer import Buffer
from runner.replay.prioritized import PrioritizedBuffer
from runner.replay.samplers import MinibatchSampler, Sampler


class WindowSampler(Sampler):
    """Draws windows of `length` rows, each with `burn_in` steps before it.

    Its context has, lane by lane:

    - `steps`: the action, reward and `restart` of each step, from the burn-in to where the last
      row's n-step return may end;
    - `before` and `after`: the observations of those that are no rows of the batch;
    - `last`: for each row, where its return ends, counted from the lane's first row.
    """

    def __init__(
        self, buffer: Buffer, batch_size: int, length: int, burn_in: int, n_step: int
    ) -> None:
        if batch_size % length:
            raise UsageError(
                f"With policy.memory, a batch is made of whole windows. So trainer.batch_size="
                f"{batch_size} must be a multiple of policy.sequence_length, which is {length}."
            )
        super().__init__(buffer, batch_size)
        self._length, self._burn_in, self._n_step = length, burn_in, n_step
        self._lanes = lanes = batch_size // length
        self._anchors = Sampler(buffer, lanes)
        self._reach = np.arange(-burn_in, length + n_step - 1)
        row = buffer.row_type
        step = np.dtype([("action", row["action"]), ("reward", "f4"), ("restart", bool)], True)
        sides = {"before": burn_in, "after": n_step - 1}
        self._context = {
            "steps": np.zeros(lanes * len(self._reach), step),
            "last": np.zeros(batch_size, np.int64),
            **{name: np.zeros(lanes * steps, row["obs"]) for name, steps in sides.items() if steps},
        }

    def hold_out(self, flags: Array) -> None:
        super().hold_out(flags)
        self._anchors.hold_out(flags)

    def _shifted(self, indices: Array, steps: Array) -> Array:
        """Return the rows that many places on, going round from the newest to the oldest."""
        if self._allowed is None:
            return self.buffer.shifted(indices, steps)
        return self._allowed.take(self._allowed.searchsorted(indices) + steps, mode="wrap")

    def draw(self, rng: np.random.Generator) -> None:
        self._anchors.draw(rng)
        # The drawn row lies anywhere in its window, whose chance is then the mean of its rows'.
        steps = np.arange(self._length) - rng.integers(self._length, size=(self._lanes, 1))
        indices = self._shifted(self._anchors.sample.indices[:, None], steps)
        self.sample.indices[:] = indices.ravel()
        if isinstance(self.buffer, PrioritizedBuffer):
            chances = self.buffer.chances(indices).mean(1)
            self.sample.weight[:] = (chances.min() / chances).repeat(
                self._length
            ) ** self.buffer.beta

    def read(self, gamma: float, n_step: int) -> None:
        if n_step != self._n_step:
            raise UsageError("With policy.memory, n_step cannot change during a run.")
        super().read(gamma, n_step)
        context, start, length = self._context, self._burn_in, self._length
        places = self._shifted(self.sample.indices[::length, None], self._reach)
        steps = context["steps"].reshape(places.shape)
        for name in ("action", "reward"):
            steps[name] = self.buffer.rows[name][places]
        earlier = places[:, :-1]
        steps["restart"][:, 0] = True
        steps["restart"][:, 1:] = self.buffer.next(earlier) == earlier
        last = context["last"].reshape(-1, length)
        last[:], goes_on = np.arange(length), np.ones(last.shape, bool)
        for ahead in range(start + 1, start + n_step):
            goes_on &= ~steps["restart"][:, ahead : ahead + length]
            last += goes_on
        for name, part in (("before", places[:, :start]), ("after", places[:, start + length :])):
            if name in context:
                context[name][...] = self.buffer.get(part.ravel())["obs"]


def chunked_order(count: int, length: int, rng: np.random.Generator) -> Array:
    """Return a rollout's rows as shuffled chunks of `length`, with any shorter one last.

    The cuts fall elsewhere in each pass, so that no two steps are always kept apart.
    """
    rows = np.roll(np.arange(count), rng.integers(count))
    whole = count - count % length
    return np.append(rng.permutation(rows[:whole].reshape(-1, length)), rows[whole:])


class ChunkSampler(MinibatchSampler):
    """Also marks, as `restart`, each row that the one before it in the batch did not lead to."""

    def __init__(self, row_type: np.dtype[Any], estimate_type: np.dtype[Any], size: int) -> None:
        super().__init__(row_type, estimate_type, size)
        self.context = {"restart": np.ones(size, bool)}

    def read(self, row_bytes: Array, estimate_bytes: Array, chosen: Array) -> None:
        super().read(row_bytes, estimate_bytes, chosen)
        ended = self.rows["terminated"] | self.rows["truncated"]
        self.context["restart"][1:] = ended[:-1] | (np.diff(chosen) != 1)
