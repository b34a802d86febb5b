"""What is kept of a finished episode."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

SUCCESS = "is_success"


class Episode(NamedTuple):
    """A finished episode: its return, its length, and what its last info said."""

    total_reward: float
    length: int
    cut: bool = False  # by the pool's `max_steps`, not by the env
    success: bool | None = None  # None where the env does not say
    info: dict[str, float] | None = None  # the numbers in the last step's info


def episode_of(total: float, length: int, info: Mapping[str, Any], *, cut: bool = False) -> Episode:
    """Return the Episode of a return, a length and the last step's info."""
    numbers = dict(_numbers(info, "")) if info else {}
    success = numbers.pop(SUCCESS, None)
    return Episode(total, length, cut, None if success is None else success > 0, numbers or None)


def _numbers(info: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, float]]:
    for key, value in info.items():
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{key}/")
        elif hasattr(value, "numel") and value.numel() == 1:  # a tensor
            yield from _numbers({key: value.item()}, prefix)
        elif isinstance(value, int | float | np.generic | np.ndarray):
            array = np.asarray(value)
            if array.size == 1 and array.dtype.kind in "biuf" and math.isfinite(array.item()):
                yield f"{prefix}{key}", float(array.item())
