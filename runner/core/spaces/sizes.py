"""How large a space is, and the refusal of one that no agent could use."""

import math

from gymnasium import spaces

from runner.core.errors import UsageError
from runner.core.spaces import Space

MOST_NUMBERS = 1 << 26  # in one observation or action: two frames of 4K video have fewer


def numbers_in(space: Space, *, options: bool = False) -> int:
    """Return how many numbers a value has. With `options`, a choice has one for each option."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.values() if isinstance(space, spaces.Dict) else space
        return sum(numbers_in(part, options=options) for part in parts)
    if options and isinstance(space, spaces.Discrete):
        return int(space.n)
    if options and isinstance(space, spaces.MultiDiscrete):
        return int(space.nvec.sum(dtype=float))
    return math.prod(map(int, space.shape or ()))


def check_size(size: Space | int, what: str, *, options: bool = False) -> None:
    """Refuse a space, or a count of numbers, that is past the limit for one value."""
    count = size if isinstance(size, int) else numbers_in(size, options=options)
    if count > MOST_NUMBERS:
        unit = "numbers and options" if options else "numbers"
        raise UsageError(
            f"{what} has {count:,} {unit}, and the limit is {MOST_NUMBERS:,}. Make it smaller."
        )


def check_count(key: str, count: float, most: int) -> None:
    """Refuse a setting that is past its limit."""
    if count > most:
        raise UsageError(f"{key}={count:,.0f} is past the limit of {most:,}. Lower it.")
