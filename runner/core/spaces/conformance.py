"""Holds observations to their space, so that storing one never changes it in silence."""

import logging
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np
from gymnasium import spaces

from runner.core.spaces import Array, Space, children, leaves, pick
from runner.core.spaces.masks import MASK, choice_sizes, has_mask

log = logging.getLogger(__name__)

Check = Callable[[Any], None]
_BATCH_BYTES = 1 << 14


class MisfitError(ValueError):
    """A value that its space cannot hold. The text names the field, the value and the cause."""


def checker(space: Space, action_space: Space | None = None, field: str = "observation") -> Check:
    """Return a function that raises MisfitError. Floats may pass their bounds: see BoundsWatch."""
    parts = children(space)
    if parts is None:
        return _leaf_checker(space, field)
    by_place = isinstance(space, spaces.Tuple)
    inner = [
        (int(key) if by_place else key, checker(part, None, f"{field}/{key}"))
        for key, part in parts.items()
    ]
    if action_space is not None and has_mask(space) and choice_sizes(action_space):
        inner = [(key, _check_flags(space[MASK]) if key == MASK else each) for key, each in inner]  # type: ignore[index]

    def check(value: Any) -> None:
        for key, check_part in inner:
            try:
                part = value[key]
            except (KeyError, IndexError, TypeError):
                raise MisfitError(f"{field} has no entry {key}: it is {_shown(value)}") from None
            check_part(part)
        if by_place and len(value) != len(inner):
            raise MisfitError(f"{field} has {len(value)} entries, not {len(inner)}")

    return check


def _check_flags(space: Space) -> Check:
    """Any number but 0 allows an action, whatever the mask's declared bounds."""
    dtype: Any = np.dtype(space.dtype)
    if dtype.kind in "iu":
        space = spaces.Box(np.iinfo(dtype).min, np.iinfo(dtype).max, space.shape, dtype.type)
    return _leaf_checker(space, f"observation/{MASK}")


def _leaf_checker(space: Space, field: str) -> Check:
    shape = space.shape or ()
    dtype: Any = np.dtype(space.dtype)
    low, high = bounds_of(space)
    is_whole = dtype.kind != "f"
    limits = np.iinfo(dtype) if dtype.kind in "iu" else np.iinfo(np.int8)
    full = (0, 1) if dtype.kind == "b" else (limits.min, limits.max)
    type_suffices = not is_whole or bool(np.all(low == full[0]) and np.all(high == full[1]))
    first, last = (int(low), int(high)) if isinstance(space, spaces.Discrete) else (1, 0)

    def check(value: Any) -> None:
        if type(value) is np.ndarray:
            if type_suffices and value.dtype is dtype and value.shape == shape:
                return
        elif (type(value) is int or type(value) is np.int64) and first <= value <= last:
            return
        try:
            array = np.asarray(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise misfit(value, f"is no array of numbers ({error})") from None
        if array.dtype.hasobject and all(isinstance(x, Real | np.bool_) for x in array.flat):
            array = array.astype(float)  # as a row of a table with columns of several types is
        if array.dtype.kind not in "biuf":
            raise misfit(value, "is no array of real numbers")
        if array.shape != shape:
            raise misfit(value, f"has the shape {array.shape}, not {shape}")
        if is_whole and array.dtype.kind == "f" and (array != np.floor(array)).any():
            raise misfit(value, "has fractions, which would be cut off")
        if is_whole and ((array < low) | (array > high)).any():
            raise misfit(value, "is out of range")

    def misfit(value: Any, cause: str) -> MisfitError:
        return MisfitError(f"{field} {cause}: it is {_shown(value)}, and its space {_shown(space)}")

    return check


def bounds_of(space: Space) -> tuple[Any, Any]:
    """Return the least and the greatest value of a space that is no Dict or Tuple."""
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.Discrete):
        return int(space.start), int(space.start) + int(space.n) - 1
    if isinstance(space, spaces.MultiDiscrete):
        return space.start, space.start + (space.nvec - 1)
    return 0, 1


def _shown(value: Any) -> str:
    with np.printoptions(threshold=12, precision=4):
        text = " ".join((repr(value) if isinstance(value, str) else str(value)).split())
    return text if len(text) < 150 else f"{text[:150]}..."


def choice_checker(observation_space: Space, action_space: Space) -> Check | None:
    """Return a function that raises MisfitError for an observation whose mask leaves no action."""
    sizes = choice_sizes(action_space)
    if not (sizes and has_mask(observation_space)):
        return None
    starts = np.cumsum([0, *sizes[:-1]])

    def check(obs: Any) -> None:
        flags = np.asarray(obs[MASK])
        if not (flags.any() if len(sizes) == 1 else np.logical_or.reduceat(flags, starts).all()):
            raise MisfitError(f"{MASK} allows no action, yet its episode goes on: it is {flags}")

    return check


class BoundsWatch:
    """Warns once of a float beyond its Box. Observations are kept, and looked at in batches."""

    def __init__(self, space: Space, records: Array) -> None:
        """`records` is where the next observation of each env will lie."""
        boxes = [(path, leaf) for path, leaf in leaves(space) if isinstance(leaf, spaces.Box)]
        with np.errstate(over="ignore"):
            self._boxes = [
                (path, box.low.astype(np.float32), box.high.astype(np.float32))
                for path, box in boxes
                if box.dtype.kind == "f" and (box.bounded_below | box.bounded_above).any()
            ]
        self.is_on = bool(self._boxes)
        self._records, self._batch = records, max(1, _BATCH_BYTES // records.nbytes)
        self._kept: list[tuple[list[int], bytes]] = []

    def add(self, env_ids: list[int]) -> None:
        """Keep these envs' latest observations, to be checked with the next batch."""
        if self.is_on:
            self._kept.append((env_ids, self._records.tobytes()))
            if len(self._kept) >= self._batch:
                self.look()

    def look(self) -> None:
        """Check the observations that have been kept."""
        if not self._kept:
            return
        (steppers, contents), self._kept = zip(*self._kept, strict=True), []
        seen = np.frombuffer(b"".join(contents), self._records.dtype)
        self.look_at(seen.reshape(len(contents), *self._records.shape), steppers)

    def look_at(self, seen: Array, steppers: Sequence[list[int]] | None = None) -> None:
        """Check observations, [turns, envs]. `steppers` names each turn's envs, if not all."""
        for path, low, high in self._boxes if self.is_on else ():
            values = pick(seen, path)
            if not (beyond := (values < low) | (values > high)).any():
                continue
            for turn, env_id in np.argwhere(beyond.reshape(*seen.shape[:2], -1).any(-1)).tolist():
                # The others' rows are not theirs yet.
                if steppers is None or env_id in steppers[turn]:
                    log.warning(
                        f"Env {env_id}'s {'/'.join(('observation', *path))} is "
                        f"{_shown(values[turn, env_id])}, beyond its space's bounds of "
                        f"{_shown(low)} and {_shown(high)}. It is used as it is."
                    )
                    self.is_on = False
                    return
