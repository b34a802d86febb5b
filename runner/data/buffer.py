"""The replay buffer: one preallocated array, in which each env has a ring of rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from runner.data.memory import check_fits
from runner.settings import Count
from runner.spaces import Array, Space, as_bytes, row_type, unpack


class Sample:
    """Room for one batch, which is filled again and again.

    `rows["reward"]` is the n-step sum and `rows["next_obs"]` is where it ends, so a target is
    always `reward + discount * value(next_obs)`.
    """

    def __init__(self, rows: np.dtype[Any], size: int) -> None:
        self.indices = np.zeros(size, np.int64)
        self.rows = np.zeros(size, rows)
        self.factors = np.ones(size, [("discount", np.float32), ("weight", np.float32)])
        self.discount: Array = self.factors["discount"]
        self.weight: Array = self.factors["weight"]
        self._bytes = as_bytes(self.rows)
        self._terminated = self.rows["terminated"]
        self._draws = np.zeros(size)


class Buffer:
    """Holds the newest `size` transitions, shared equally among `num_envs` envs."""

    def __init__(
        self, observation_space: Space, action_space: Space, num_envs: int = 1, *, size: Count
    ) -> None:
        self.observation_space = observation_space
        self.action_space = action_space
        self.row_type = row_type(observation_space, action_space)
        self._capacity = -(-size // num_envs)
        nbytes = self._capacity * num_envs * self.row_type.itemsize
        check_fits(nbytes, f"A buffer of {size:,} steps", "Lower buffer.size.")
        self.rows = np.zeros(self._capacity * num_envs, self.row_type)
        self._bytes = as_bytes(self.rows)
        self._added = [0] * num_envs

    def __len__(self) -> int:
        return sum(self._sizes())

    def _sizes(self) -> list[int]:
        return [min(added, self._capacity) for added in self._added]

    def clear(self) -> None:
        self._added = [0] * len(self._added)

    def add(self, env_ids: Sequence[int], rows: Array) -> None:
        """Append `rows[k]` to the ring of env `env_ids[k]`."""
        if rows.dtype != self.row_type:
            raise ValueError(f"rows must have the type {self.row_type}, not {rows.dtype}")
        source, added, capacity = rows.view(self._bytes.dtype), self._added, self._capacity
        for k, env_id in enumerate(env_ids):
            self._bytes[env_id * capacity + added[env_id] % capacity] = source[k]
            added[env_id] += 1

    def mark_full(self) -> None:
        """Count every row as stored, for a caller that has filled `rows` directly."""
        self._added = [self._capacity] * len(self._added)

    def truncate(self, env_id: int) -> None:
        """End the env's open episode at its newest row."""
        if added := self._added[env_id]:
            newest = self.rows[env_id * self._capacity + (added - 1) % self._capacity]
            newest["truncated"] |= not newest["terminated"]

    def indices(self) -> Array:
        """The stored rows, env by env, and oldest first."""
        capacity = self._capacity
        return np.concatenate(
            [
                env_id * capacity + np.arange(added - size, added) % capacity
                for env_id, (added, size) in enumerate(zip(self._added, self._sizes(), strict=True))
            ]
        )

    def transitions(self) -> dict[str, Any]:
        """Copies of obs, action, reward, terminated, truncated and next_obs, in order."""
        fields: dict[str, Any] = unpack(self.rows[self.indices()])
        return fields

    def next(self, indices: Array) -> Array:
        """Each row's successor in its episode, or the row itself if none is stored."""
        env_ids, places = np.divmod(indices, self._capacity)
        places = (places + 1) % self._capacity
        last = places == (np.array(self._added) % self._capacity)[env_ids]
        last |= self.rows["terminated"][indices] | self.rows["truncated"][indices]
        return np.where(last, indices, env_ids * self._capacity + places)

    def sample(
        self, batch_size: int, rng: np.random.Generator, gamma: float, n_step: int = 1
    ) -> Sample:
        sample = Sample(self.row_type, batch_size)
        self.draw(sample, rng)
        self.read(sample, gamma, n_step)
        return sample

    def draw(self, sample: Sample, rng: np.random.Generator) -> None:
        """Choose the sample's indices and weights: uniformly, with replacement."""
        sizes = self._sizes()
        total = sum(sizes)
        if not total:
            raise ValueError("the buffer is empty")
        draws = rng.random(out=sample._draws)
        draws *= total
        sample.indices[:] = draws
        if len(sizes) > 1 and total < len(self.rows):
            ends = np.cumsum(sizes)
            gaps = np.arange(len(sizes)) * self._capacity - (ends - sizes)
            sample.indices += gaps[ends.searchsorted(sample.indices, side="right")]

    def read(self, sample: Sample, gamma: float, n_step: int = 1) -> None:
        """Fill in the rows that the sample's indices name, with returns of up to `n_step` steps."""
        self._bytes.take(sample.indices, out=sample._bytes, mode="clip")
        discount = sample.discount
        discount.fill(gamma)
        if n_step > 1:
            rows, last = sample.rows, sample.indices
            for _ in range(n_step - 1):
                following = self.next(last)
                moved = following != last
                rows["reward"] += moved * discount * self.rows["reward"][following]
                discount[moved] *= gamma
                last = following
            for field in ("next_obs", "terminated", "truncated"):
                rows[field] = self.rows[field][last]
        discount[sample._terminated] = 0

    def state_dict(self) -> dict[str, Any]:
        rings = self.rows.reshape(len(self._added), self._capacity)
        filled = [ring[:size] for ring, size in zip(rings, self._sizes(), strict=True)]
        return {"added": list(self._added), "rings": filled}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._added = list(state["added"])
        for env_id, ring in enumerate(state["rings"]):
            self.rows[env_id * self._capacity :][: len(ring)] = ring
