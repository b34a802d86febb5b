"""The sweep of every combination."""

import itertools
import logging

from runner.core.errors import UsageError
from runner.core.settings import Count, Settings
from runner.sweeps.folder import Plan
from runner.sweeps.limits import check_job_count, values_of
from runner.sweeps.multirun import Multirun, word_of
from runner.sweeps.scheduler import Scheduler

log = logging.getLogger(__name__)

_MANY = 20  # jobs, which take some seconds to compose


class GridSettings(Settings):
    """The section `hydra.sweeper` of Hydra's basic sweeper."""

    max_batch_size: Count | None


class GridSearch:
    """Runs one job for each combination of the swept values."""

    def __init__(self, multirun: Multirun, settings: GridSettings) -> None:
        self._multirun, self._max_batch_size = multirun, settings.max_batch_size

    def has_succeeded(self) -> bool:
        """Return whether every job has finished."""
        return all(job.is_finished() for job in self._multirun.folder.planned_jobs())

    def first_plans(self) -> list[Plan]:
        """Return the plans of all the jobs."""
        axes: dict[str, list[str]] = {}
        for override in self._multirun.parsed():
            if override.is_interval_sweep():
                raise UsageError(
                    f"{override.input_line} has no end of values. Add hydra/sweeper=optuna."
                )
            values = values_of(override) if override.is_sweep_override() else [None]
            if not values:
                raise UsageError(f"{override.input_line} has no values, so there is no job to run.")
            axes[override.get_key_element()] = [word_of(override, value) for value in values]
            check_job_count([(f"values of {key}", len(words)) for key, words in axes.items()])
        jobs = list(itertools.product(*axes.values()))
        if len(jobs) >= _MANY:
            log.info(f"Checking the configs of {len(jobs):,} jobs.")
        return [self._multirun.plan(number, words) for number, words in enumerate(jobs)]

    def run(self, scheduler: Scheduler) -> None:
        """Run the jobs that have not finished."""
        scheduler.run(self._multirun.folder.planned_jobs(), self._max_batch_size)
