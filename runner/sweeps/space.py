"""Hydra's sweep syntax as Optuna's search space."""

from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from runner.core.errors import UsageError
from runner.sweeps.limits import values_of
from runner.sweeps.multirun import word_of

Distribution = CategoricalDistribution | FloatDistribution | IntDistribution


class SearchSpace:
    """The distributions that a study draws from, and the seeds that each trial runs."""

    def __init__(self, overrides: Sequence[Override]) -> None:
        self._overrides = overrides
        self.distributions: dict[str, Any] = {}
        self.seeds: list[list[str]] = [[]]  # the overrides that make each run of a trial
        for override in filter(Override.is_sweep_override, overrides):
            if override.key_or_group == "seed":
                self.seeds = _seeds(override)
            else:
                self.distributions[override.key_or_group] = _distribution(override)
        if not self.distributions:
            raise UsageError(
                "There is nothing to tune. Add a range, such as "
                "'policy.lr=tag(log,interval(1e-5,1e-2))' or policy.gamma=0.9,0.99."
            )

    def overrides(self, values: dict[str, Any]) -> list[str]:
        """Return the overrides of a trial with these values, but for its seeds."""
        return [
            word_of(override, str(values[key]) if key in values else None)
            for override in self._overrides
            if (key := override.key_or_group) in values or not override.is_sweep_override()
        ]


def _seeds(override: Override) -> list[list[str]]:
    values = values_of(override) if override.is_discrete_sweep() else []
    if not values or not all(map(str.isdigit, values)):
        raise UsageError(f"{override.input_line}: list each trial's seeds, as in seed=0,1,2.")
    return [[word_of(override, value)] for value in sorted(set(values), key=int)]


def _distribution(override: Override) -> Distribution:
    if override.key_or_group in ("env", "env.id"):
        raise UsageError("Tuning would choose the env that pays most. Tune for one env at a time.")
    sweep: Any = override.value()
    tags: set[str] = getattr(sweep, "tags", set())
    log = "log" in tags
    try:
        if tags - {"log"}:
            raise ValueError("the only tag is log")
        if isinstance(sweep, IntervalSweep):
            ends: Any = sweep.start, sweep.end
            kind = IntDistribution if isinstance(sweep.start, int) else FloatDistribution
            return kind(ends[0], ends[1], log=log)
        if isinstance(sweep, RangeSweep) and isinstance(values := sweep.range(), range) and values:
            low, high = sorted((values[0], values[-1]))
            return IntDistribution(low, high, log=log, step=abs(values.step))
        if log:
            raise ValueError("log needs an interval, or a range of whole numbers")
        return CategoricalDistribution(sorted(set(values_of(override))))
    except ValueError as error:
        raise UsageError(f"{override.input_line}: {str(error).rstrip('.')}.") from error
