"""The replay buffer: one preallocated array, in which each env has a ring of rows."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from runner.core.memory import check_fits
from runner.core.settings import Count
from runner.core.spaces import Array, Space
from runner.core.spaces.records import as_bytes, row_type, unpack, with_extras
from runner.replay import saving
from runner.replay.frames import Frames
from runner.replay.rings import Rings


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


class Buffer(Rings):
    """Holds the newest `size` transitions, shared equally among `num_envs` envs."""

    scaled_actions = False  # whether they are a policy's own: in [-1, 1], or counted from 0

    def __init__(
        self, observation_space: Space, action_space: Space, num_envs: int = 1, *, size: Count
    ) -> None:
        if min(size, num_envs) < 1:
            raise ValueError("size and num_envs must be at least 1")
        self.observation_space, self.action_space = observation_space, action_space
        self._allocate(row_type(observation_space, action_space), size, num_envs)

    def declare(self, blank: Array | None) -> None:
        """Give each row the extra fields of the record `blank`. It empties the buffer."""
        if blank is not None:
            wide = with_extras(np.zeros(0, self.row_type), blank).dtype
            self._allocate(wide, len(self.rows), self.num_envs)

    def _allocate(self, whole_row: np.dtype[Any], size: int, num_envs: int) -> None:
        places = -(-size // num_envs) * num_envs
        frames = Frames(self.observation_space, whole_row, places)
        check_fits(places * frames.row_bytes, f"A buffer of {size:,} steps", "Lower buffer.size.")
        self._hold(np.zeros(places, frames.row_type), whole_row, num_envs)
        self._frames = frames if frames.pools else None

    def _as_replayed(self, obs: Array) -> list[Array]:
        """Return the forms that these observations take in batches, for a normaliser to see."""
        return [obs]

    def _hold(self, rows: Array, whole_row: np.dtype[Any], num_envs: int) -> None:
        super().__init__(rows, num_envs)
        self.row_type, self._void, self._frames = whole_row, self._bytes.dtype, None
        self.extras: dict[str, Array] = {}  # each has an entry for every index

    def clear(self) -> None:
        """Remove all rows."""
        self._set_added([0] * self.num_envs)
        self._edition = object()
        self.extras.clear()
        if self._frames is not None:
            self._frames.clear(self._rows)

    def add(
        self, env_ids: Sequence[int], rows: Array, extras: Mapping[str, ArrayLike] | None = None
    ) -> None:
        """Append `rows[k]` to the ring of env `env_ids[k]`, and with it `extras[name][k]`."""
        if extras or self.extras or self._frames is not None:
            self._add_in_full(env_ids, rows, extras or {})
            return
        if rows.dtype != self.row_type or len(rows) != len(env_ids):
            self._check_rows(rows, len(env_ids))
        source, added, capacity = rows.view(self._void), self._added, self._capacity
        for k, env_id in enumerate(env_ids):
            self._bytes[env_id * capacity + added[env_id] % capacity] = source[k]
            added[env_id] += 1

    def _add_in_full(
        self, env_ids: Sequence[int], rows: Array, extras: Mapping[str, ArrayLike]
    ) -> None:
        self._check_rows(rows, len(env_ids))
        given = {name: self._admit(name, values, len(rows)) for name, values in extras.items()}
        added, indices, before = list(self._added), [], []
        for env_id in env_ids:
            indices.append(self._place(env_id, added[env_id]))
            before.append(self._place(env_id, added[env_id] - 1))
            added[env_id] += 1
        self._write(indices, rows, before)
        for name, column in self.extras.items():
            column[indices] = given.get(name, 0)
        self._set_added(added)

    def _write(self, indices: list[int], rows: Array, before: list[int]) -> None:
        if self._frames is None:
            self._bytes[indices] = as_bytes(rows)
        else:
            self._frames.write(self._rows, indices, rows, before)

    def _check_rows(self, rows: Array, count: int) -> None:
        if rows.dtype != self.row_type:
            raise ValueError(f"rows must have the type {self.row_type}, not {rows.dtype}")
        if rows.shape != (count,):
            raise ValueError(f"rows must have the shape {(count,)}, not {rows.shape}")

    def _admit(self, name: str, values: ArrayLike, count: int) -> Array:
        """Make or widen the extra field, so that it can hold these values."""
        array = np.asarray(values)
        if array.dtype.kind not in "biuf":
            raise ValueError(f"the extra field {name} must hold numbers, not {array.dtype}")
        column = self.extras.get(name, array)
        if array.shape != (expected := (count, *column.shape[1:])):
            raise ValueError(f"the extra field {name} has the shape {array.shape}, not {expected}")
        if name not in self.extras:
            self.extras[name] = np.zeros((len(self.rows), *array.shape[1:]), array.dtype)
        elif not np.can_cast(array.dtype, column.dtype):
            self.extras[name] = column.astype(np.result_type(column, array))
        return array

    def extend(self, env_id: int, rows: Array) -> None:
        """Append many rows to one env's ring."""
        if self.extras or self._frames is not None or len(rows) > self._capacity:
            self.add([env_id] * len(rows), rows)
        else:
            self._check_rows(rows, len(rows))
            places = self._place(env_id, self._added[env_id] + np.arange(len(rows)))
            self._bytes[places] = as_bytes(rows)
            self._added[env_id] += len(rows)

    def get(self, indices: ArrayLike) -> Array:
        """Return copies of the rows."""
        stored = self.checked(indices)
        rows: Array = self._bytes[stored.ravel()].view(self.rows.dtype)
        if self._frames is not None:
            slots, rows = rows, np.zeros(len(rows), self.row_type)
            self._frames.read(slots, rows)
        return rows.reshape(stored.shape)

    def set(self, indices: ArrayLike, rows: Array) -> None:
        """Overwrite stored rows. Their priorities, and their entries in `extras`, stay."""
        stored, rows = self.checked(indices).ravel(), rows.reshape(-1)
        self._check_rows(rows, len(stored))
        self._edition = object()
        self._write(stored.tolist(), rows, self.previous(stored).tolist())

    def transitions(self) -> dict[str, Any]:
        """Return copies of obs, action, reward, terminated, truncated and next_obs, in order."""
        fields: dict[str, Any] = unpack(self.get(self.indices()))
        return fields

    def sample(
        self,
        batch_size: int,
        rng: np.random.Generator,
        gamma: float = 1.0,
        n_step: int = 1,
        *,
        finished: bool = False,
    ) -> Sample:
        """Draw a batch with `n_step` returns.

        `finished` leaves out episodes that have not ended.
        """
        sample = Sample(self.row_type, batch_size)
        (self._draw_finished if finished else self.draw)(sample, rng)
        self.read(sample, gamma, n_step)
        return sample

    def sample_indices(
        self, batch_size: int, rng: np.random.Generator, *, finished: bool = False
    ) -> Array:
        """Return the indices that `sample` would choose, without reading a row."""
        sample = Sample(np.dtype([("terminated", bool)]), batch_size)
        (self._draw_finished if finished else self.draw)(sample, rng)
        return sample.indices

    def draw(self, sample: Sample, rng: np.random.Generator) -> None:
        """Choose the sample's indices: uniformly, with replacement."""
        _, ends, gaps, total = self._fill()
        if not total:
            raise ValueError("the buffer is empty")
        draws = rng.random(out=sample._draws)
        draws *= total
        sample.indices[:] = draws
        if self.num_envs > 1 and total < len(self.rows):
            sample.indices += gaps[ends.searchsorted(sample.indices, side="right")]

    def _draw_finished(self, sample: Sample, rng: np.random.Generator) -> None:
        left_out = np.sort(self.unfinished())
        if len(left_out) == len(self):
            raise ValueError("the buffer holds no finished episode")
        self._draw_without(left_out, sample, rng)

    def _draw_without(self, left_out: Array, sample: Sample, rng: np.random.Generator) -> None:
        _, ends, gaps, _ = self._fill()
        skipped = left_out - gaps[left_out // self._capacity]
        ranks = rng.integers(len(self) - len(left_out), size=len(sample.indices))
        ranks += (skipped - np.arange(len(skipped))).searchsorted(ranks, side="right")
        sample.indices[:] = ranks + gaps[ends.searchsorted(ranks, side="right")]

    def read(self, sample: Sample, gamma: float, n_step: int = 1) -> None:
        """Fill in the rows that the sample's indices name, with returns of up to `n_step` steps."""
        if self._frames is None:
            rows = sample.rows
            self._bytes.take(sample.indices, out=sample._bytes, mode="clip")
        else:
            rows = self._bytes.take(sample.indices).view(self.rows.dtype)
        if n_step > 1:
            self._look_ahead(sample, rows, gamma, n_step)
        else:
            sample.discount.fill(gamma)
        if self._frames is not None:
            self._frames.read(rows, sample.rows)
        sample.discount[sample._terminated] = 0

    def _look_ahead(self, sample: Sample, rows: Array, gamma: float, n_step: int) -> None:
        window, inside = self._window(sample.indices, n_step)
        powers = gamma ** np.arange(n_step + 1)
        rewards = np.where(inside, self.rows["reward"][window], 0)
        rows["reward"] = (powers[:-1, None] * rewards).sum(0)
        steps = inside.sum(0)
        sample.discount[:] = powers[steps]
        last = self._bytes.take(window[steps - 1, np.arange(len(steps))]).view(self.rows.dtype)
        for field in ("next_obs", "terminated", "truncated"):
            rows[field] = last[field]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an HDF5 file, which `restore` reads back, and `load` reads as a dataset."""
        with saving.new_file(Path(path), self.observation_space, self.action_space) as file:
            file.attrs["scaled_actions"] = self.scaled_actions
            saving.write_rows(file, self.row_type, self.indices(), self.get)
            self._save_layout(file)

    def _save_layout(self, file: Any) -> None:
        """Write what it takes to put each row back in its place."""
        sizes, indices, group = self._fill().sizes, self.indices(), file.create_group("buffer")
        file.attrs["env"], file["seams"] = json.dumps(None), np.cumsum(sizes[sizes > 0]) - 1
        group.attrs.update(size=len(self.rows), extras=json.dumps(list(self.extras)))
        group["added"] = list(self._added)
        for number, column in enumerate(self.extras.values()):
            group[f"extra_{number}"] = column[indices]

    def state_dict(self) -> dict[str, Any]:
        return {
            "added": list(self._added),
            "rings": self._written(),
            "frames": None if self._frames is None else self._frames.state_dict(),
            "extras": {
                name: (column.dtype.str, column.shape, self._filled(column))
                for name, column in self.extras.items()
            },
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.clear()
        self._set_added(list(state["added"]))
        self._refill(self._rows, state["rings"])
        if self._frames is not None:
            self._frames.load_state_dict(state["frames"], self.rows)
        for name, (dtype, shape, saved) in state["extras"].items():
            self.extras[name] = np.zeros(shape, dtype)
            self._refill(self.extras[name], saved)
