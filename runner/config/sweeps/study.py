"""The settings of `hydra/sweeper=optuna`."""

from runner.core.settings import Count, CountOrZero, Fraction, Settings


class Study(Settings):
    """The section `hydra.sweeper` of a sweep that tunes. docs/sweeps.md explains its keys."""

    n_trials: Count
    n_jobs: Count | None
    n_startup_trials: Count
    prune_after: Fraction | None
    seed: CountOrZero
