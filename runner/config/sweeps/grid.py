"""The sweep of every combination."""

import itertools
import logging

from runner.config.sweeps.dispatch import Dispatcher
from runner.config.sweeps.folder import Plan
from runner.config.sweeps.multirun import Multirun, word_of
from runner.errors import UsageError
from runner.settings import Count

log = logging.getLogger(__name__)

_MANY = 20  # jobs, which take some seconds to compose


class Grid:
    def __init__(self, multirun: Multirun, *, max_batch_size: Count | None) -> None:
        self._multirun, self._max_batch_size = multirun, max_batch_size

    def first_plans(self) -> list[Plan]:
        axes = []
        for override in self._multirun.parsed():
            if override.is_interval_sweep():
                raise UsageError(
                    f"{override.input_line} has no end of values. Add hydra/sweeper=optuna."
                )
            values = override.sweep_string_iterator() if override.is_sweep_override() else [None]
            axes.append([word_of(override, value) for value in values])
            if not axes[-1]:
                raise UsageError(f"{override.input_line} has no values, so there is no job to run.")
        jobs = list(itertools.product(*axes))
        if len(jobs) >= _MANY:
            log.info(f"Checking the configs of {len(jobs):,} jobs.")
        return [self._multirun.plan(number, words) for number, words in enumerate(jobs)]

    def run(self, dispatcher: Dispatcher) -> None:
        dispatcher.run(self._multirun.folder.planned_jobs(), self._max_batch_size)
