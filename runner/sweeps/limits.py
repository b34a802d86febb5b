"""How large a sweep may be. One that is larger is refused before its values are listed."""

import itertools
import math
from collections.abc import Sequence

from hydra.core.override_parser.types import Override, RangeSweep

from runner.core.errors import UsageError

MOST_JOBS = 100_000
MOST_TRIALS = 10_000
MOST_AT_A_TIME = 1024


def values_of(override: Override) -> list[str]:
    """Return the values of a swept override, as text."""
    # Hydra lists a whole range in order to shuffle it, so it is first walked in order.
    if isinstance(sweep := override.value(), RangeSweep):
        try:
            count = sum(1 for _ in itertools.islice(sweep.range(), MOST_JOBS + 1))
        except (ArithmeticError, ValueError) as error:
            raise UsageError(
                f"{override.input_line}: a range needs two numbers, and a step that is not 0."
            ) from error
        if count > MOST_JOBS:
            raise UsageError(
                f"{override.input_line} has more than {MOST_JOBS:,} values, which is the limit of "
                "a sweep. Shorten the range, or give it a larger step."
            )
    return list(override.sweep_string_iterator())


def check_job_count(factors: Sequence[tuple[str, int]]) -> None:
    """Refuse a sweep whose jobs, the product of these named counts, are too many."""
    if math.prod(count for _, count in factors) > MOST_JOBS:
        product = " times ".join(f"{count:,} {name}" for name, count in factors if count > 1)
        raise UsageError(
            f"A sweep may have {MOST_JOBS:,} jobs, and this one has {product}. Sweep fewer values, "
            "or split it up."
        )
