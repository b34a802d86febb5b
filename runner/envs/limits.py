"""Limits on the number and the size of envs. They are far above real use, and stop a slip early."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from runner.core.memory import check_fits
from runner.core.spaces import Space
from runner.core.spaces.records import row_type
from runner.core.spaces.sizes import check_count, check_size, numbers_in
from runner.envs.wrappers.layers import Wrapping

MOST_ENVS = 1 << 16  # where each is an object or an emulator
MOST_BATCHED_ENVS = 1 << 22  # where each is a row of some arrays
MOST_WORKERS = 1024
MOST_STEPS = 100_000  # that a wrapper stacks, repeats or skips
MOST_ITEMS = 1_000_000  # of a padded Sequence
_WORKER_BYTES = 25_000_000  # the least that an interpreter with NumPy and Gymnasium takes

# The settings of Gymnasium's wrappers that are numbers of steps.
_STEP_COUNTS = {
    "AtariPreprocessing": ("frame_skip", "noop_max"),
    "FrameStackObservation": ("stack_size",),
    "MaxAndSkipObservation": ("skip",),
    "RepeatAction": ("num_repeats",),
}
_SIDES = {"AtariPreprocessing": "screen_size", "ResizeObservation": "shape"}


def check_num_envs(count: int, most: int = MOST_ENVS) -> None:
    """Refuse more envs than a collector takes."""
    check_count("collector.num_envs", count, most)


def check_workers(count: int, key: str) -> None:
    """Refuse more worker processes than is sane, or than the memory holds. `key` sets them."""
    check_count(key, count, MOST_WORKERS)
    check_fits(count * _WORKER_BYTES, f"Starting {count:,} env workers", f"Lower {key}.")


def check_rows(observation_space: Space, action_space: Space, num_envs: int) -> None:
    """Refuse spaces that are too large, by themselves or for so many envs."""
    check_size(observation_space, "The env's observation")
    check_size(action_space, "The env's action", options=True)
    nbytes = 2 * num_envs * row_type(observation_space, action_space).itemsize  # a collector's too
    check_fits(nbytes, f"One step of {num_envs:,} envs", "Lower collector.num_envs.")


def check_wrapper(wrapper: Wrapping, space: Space | None) -> None:
    """Refuse a huge setting, before the wrapper allocates for it. `space` is what it is given."""
    kind: Callable[..., Any] | None = getattr(wrapper.wrap, "func", None)
    if not getattr(kind, "__module__", "").startswith(("gymnasium.", "runner.")):
        return
    name, key = getattr(kind, "__name__", ""), f"wrapper.{wrapper.name}"
    given = getattr(wrapper.wrap, "keywords", {})
    counts = {
        each: given[each] for each in _STEP_COUNTS.get(name, ()) if _is_count(given.get(each))
    }
    for setting, count in counts.items():
        check_count(f"{key}.{setting}", count, MOST_STEPS)
    if (sides := given.get(_SIDES.get(name))) is not None and all(map(_is_count, np.ravel(sides))):
        pixels = math.prod(map(int, sides)) if np.ndim(sides) == 1 else int(np.max(sides)) ** 2
        check_size(pixels, f"With {key}.{_SIDES[name]}={sides}, an observation")
    if space is None:
        return
    if stacked := counts.get("stack_size") or counts.get("skip"):
        check_size(int(stacked) * numbers_in(space), f"With {key}, an observation")
    if kind is gym.wrappers.FlattenObservation:
        check_size(numbers_in(space, options=True), f"With {key}, an observation")


def _is_count(value: Any) -> bool:
    """Any other value is the wrapper's to refuse."""
    return isinstance(value, int | float | np.number) and 0 < float(value) < math.inf
