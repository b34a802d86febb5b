"""Images stored once, however many observations hold them.

A frame is shared only after its bytes have been compared, so nothing is assumed of the env, its
wrappers or a callback. Observations that do not overlap only take more memory.
"""

import heapq
import math
from typing import Any

import numpy as np

from runner.core.dirty_rows import with_write_count
from runner.core.memory import PIECE_BYTES, check_fits
from runner.core.spaces import Array, Space, is_image, leaves, pick

_SMALLEST_FRAME = 1024  # bytes; below this, the bookkeeping costs more than it saves
_DEEPEST_STACK = 32
_SIDES = ("obs", "next_obs")

Path = tuple[str, ...]


class FramePool:
    """The frames of one image field, in numbered slots that are reused once no row names them."""

    def __init__(self, shape: tuple[int, ...], rows: int) -> None:
        stacked = len(shape) > 2 and shape[0] <= _DEEPEST_STACK
        self.depth = shape[0] if stacked and math.prod(shape[1:]) >= _SMALLEST_FRAME else 1
        self.frame_bytes = math.prod(shape) // self.depth
        self._per_block = max(1, min(PIECE_BYTES // self.frame_bytes, 2 * rows))
        self.clear()

    def clear(self) -> None:
        self._blocks: list[Array] = []
        self._editions: dict[int, object] = {}  # of the blocks unchanged since the last state_dict
        self._users = [0]  # slot 0 stands for no frame, as in a row that was never written
        self._free: list[int] = []
        self._grow()

    def _grow(self) -> None:
        nbytes = (len(self._blocks) + 1) * self._per_block * self.frame_bytes
        check_fits(nbytes, "The buffer, whose images overlap little,", "Lower buffer.size.")
        self._blocks.append(np.zeros((self._per_block, self.frame_bytes), np.uint8))

    def _frame(self, slot: int) -> Array:
        frame: Array = self._blocks[slot // self._per_block][slot % self._per_block]
        return frame

    def _vacant(self) -> int:
        # The lowest, so that writes stay together and a checkpoint finds few blocks changed.
        if self._free:
            return heapq.heappop(self._free)
        if len(self._users) == len(self._blocks) * self._per_block:
            self._grow()
        self._users.append(0)
        return len(self._users) - 1

    def store(self, images: list[Array], likely: list[int]) -> list[int]:
        """Store the images' frames, and return their slots. It reuses any that `likely` has."""
        known = [slot for slot in likely if slot]
        contents = [self._frame(slot).tobytes() for slot in known]
        slots = []
        for image in images:
            for frame in image.reshape(self.depth, -1):
                content = frame.tobytes()
                try:
                    slot = known[contents.index(content)]
                except ValueError:
                    slot = self._vacant()
                    self._frame(slot)[:] = frame
                    self._editions.pop(slot // self._per_block, None)
                    known.append(slot)
                    contents.append(content)
                self._users[slot] += 1
                slots.append(slot)
        return slots

    def release(self, slots: list[int]) -> None:
        """Let go of these slots. One that no row names any more is reused."""
        for slot in filter(None, slots):
            self._users[slot] -= 1
            if not self._users[slot]:
                heapq.heappush(self._free, slot)

    def read(self, slots: Array, images: Array) -> None:
        """Fill `images` with the frames in `slots`."""
        stacks = images.reshape((*slots.shape, self.frame_bytes), copy=False)
        blocks, per_block = self._blocks, self._per_block
        for stack, row in zip(stacks, slots.tolist(), strict=True):
            for place, slot in enumerate(row):
                stack[place] = blocks[slot // per_block][slot % per_block]

    def state_dict(self) -> dict[str, Any]:
        left = range(len(self._users), 0, -self._per_block)
        blocks = [
            with_write_count(block[:count], self._editions.setdefault(number, object()))
            for number, (block, count) in enumerate(zip(self._blocks, left, strict=True))
        ]
        return {"blocks": blocks}

    def load_state_dict(self, state: dict[str, Any], in_use: list[Array]) -> None:
        self.clear()
        for number, saved in enumerate(state["blocks"]):
            if number:
                self._grow()
            self._blocks[number][: len(saved)][...] = saved
        count = sum(map(len, state["blocks"]))
        users = np.bincount(np.concatenate(in_use, axis=None), minlength=count)
        self._users, self._free = users.tolist(), (1 + np.flatnonzero(users[1:] == 0)).tolist()


class Frames:
    """Converts between whole rows, and stored rows in which each image is a list of slots."""

    def __init__(self, observation_space: Space, whole: np.dtype[Any], rows: int) -> None:
        self.pools = {
            path: FramePool(leaf.shape or (), rows)
            for path, leaf in leaves(observation_space)
            if is_image(leaf) and math.prod(leaf.shape or ()) >= _SMALLEST_FRAME
        }
        self._copied: list[Path] = []
        self.row_type = self._stored_type(whole, ()) if self.pools else whole
        # At least one new frame comes with each step.
        self.row_bytes = self.row_type.itemsize + sum(p.frame_bytes for p in self.pools.values())

    def _stored_type(self, whole: np.dtype[Any], path: Path) -> np.dtype[Any]:
        if path and path[0] in _SIDES and path[1:] in self.pools:
            return np.dtype((np.int32, (self.pools[path[1:]].depth,)))
        if whole.names is None:
            self._copied.append(path)
            return whole
        fields = [(name, self._stored_type(whole[name], (*path, name))) for name in whole.names]
        return np.dtype(fields, align=True)

    def write(self, stored: Array, indices: list[int], rows: Array, before: list[int]) -> None:
        """Store whole rows at `indices`. `before` has the places of the rows that led to them."""
        for path, pool in self.pools.items():
            first, second = (pick(stored[side], path) for side in _SIDES)
            images = [pick(rows[side], path) for side in _SIDES]
            for index, earlier, *pair in zip(indices, before, *images, strict=True):
                slots = pool.store(pair, second[earlier].tolist())
                pool.release(first[index].tolist() + second[index].tolist())
                first[index], second[index] = slots[: pool.depth], slots[pool.depth :]
        places = np.array(indices, np.int64)
        for path in self._copied:
            pick(stored, path)[places] = pick(rows, path)

    def read(self, stored: Array, whole: Array) -> None:
        """Fill whole rows from stored ones."""
        for path in self._copied:
            pick(whole, path)[...] = pick(stored, path)
        for path, pool in self.pools.items():
            for side in _SIDES:
                pool.read(pick(stored[side], path), pick(whole[side], path))

    def clear(self, stored: Array) -> None:
        for path, pool in self.pools.items():
            pool.clear()
            for side in _SIDES:
                pick(stored[side], path)[...] = 0

    def state_dict(self) -> list[dict[str, Any]]:
        return [pool.state_dict() for pool in self.pools.values()]

    def load_state_dict(self, state: list[dict[str, Any]], stored: Array) -> None:
        for (path, pool), saved in zip(self.pools.items(), state, strict=True):
            pool.load_state_dict(saved, [pick(stored[side], path) for side in _SIDES])
