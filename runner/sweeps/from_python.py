"""`runner.sweep`: the command line's sweep, which leaves the caller's process as it was."""

import contextlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from runner.config.compose import Job
from runner.config.sources import hydra_set_aside
from runner.config.sweeps.watcher import SweepRequested
from runner.core.errors import TrainingError, UsageError
from runner.launch.command_line import run_hydra
from runner.launch.saved import SavedRun
from runner.launch.starting import split_resume
from runner.sweeps import command
from runner.sweeps.folder import ENDED, SweepFolder
from runner.sweeps.grid import GridSearch
from runner.sweeps.results import SweepResult
from runner.sweeps.resuming import command_for, project_of
from runner.sweeps.session import CommandOptions, Session
from runner.terminal import console, notebook

log = logging.getLogger(__name__)

_VARIABLES = ("HYDRA_FULL_ERROR", "RAY_USAGE_STATS_ENABLED")
_LOGGERS = ("", "runner", "hydra.utils", "optuna")
_LAST_LINES = 4  # of those that a terminal would show


def sweep(overrides: Sequence[str]) -> SweepResult:
    """Run a sweep, or continue the one that `resume=` names."""
    name, words = split_resume([word for word in overrides if word not in ("-m", "--multirun")])
    if odd := [word for word in words if word[:1] == "-" or not ("=" in word or word[:1] == "~")]:
        raise UsageError(f"{odd[0]} is not an override. Write KEY=VALUE.")
    with contextlib.ExitStack() as cleanup:
        cleanup.enter_context(_process_kept())
        if notebook.is_active():  # Optuna imports tqdm, which asks for widgets that we never show
            warnings.filterwarnings("ignore", "IProgress not found")
        words, options = [*words, "--multirun"], CommandOptions([])
        if name is not None:
            folder = SweepFolder(SavedRun.find(name).folder.path.resolve())
            if not folder.is_sweep():
                raise UsageError(f"{folder.path} is one run, which runner.run continues.")
            words, options = command_for(folder, words)
            cleanup.enter_context(console.paths_from(Path.cwd()))
            cleanup.enter_context(contextlib.chdir(project_of(folder)))
        requested = run_hydra(words, _refuse_one_run) or _refuse_one_run()
        options.from_python = True
        run = _run_in_notebook if notebook.is_active() else command.run_sweep
        return run(requested, options, _conclude)


def _refuse_one_run(job: Job | None = None) -> NoReturn:
    raise UsageError("These overrides describe one run, which is for runner.run.")


def _conclude(session: Session, succeeded: bool) -> SweepResult:
    """Return the results, or raise if there is none: nobody should take those for a sweep's."""
    results = SweepResult(session)
    errors = [result.error for result in results if result.error]
    if errors and not any(result.status == "finished" for result in results):
        refused = {job.state() for job in session.folder.planned_jobs()} <= {"refused", None}
        if refused:
            raise UsageError(errors[0])
        raise TrainingError(f"No job in {results.path} finished. The first error: {errors[0]}")
    if errors:
        log.warning(f"{len(errors)} of {len(results)} jobs failed. Their results have the errors.")
    elif not succeeded:
        log.warning("The sweep did not succeed. Its results say how far each job got.")
    return results


def _run_in_notebook(
    requested: SweepRequested, options: CommandOptions, conclude: command.Conclusion[SweepResult]
) -> SweepResult:
    """Show one output with the jobs at work, which the sweep's table then replaces."""
    options.logs_jobs, panel, ended_at = True, notebook.Panel("Checking the sweep's configs."), 0

    @contextlib.contextmanager
    def watch(session: Session) -> Iterator[None]:
        nonlocal ended_at
        heading, began_at = printed.getvalue(), printed.tell()

        def look() -> tuple[float, str]:
            done, total, line = _progress_of(session)
            latest = printed.getvalue()[began_at:].splitlines()[-_LAST_LINES:]
            return done / total, heading + "\n".join([line, *latest])

        try:
            with panel.following(look):
                yield
        finally:
            ended_at = printed.tell()

    with notebook.captured() as printed:
        try:
            return command.run_sweep(requested, options, conclude, watch)
        finally:
            panel.draw(None, printed.getvalue()[ended_at:].strip() or "The sweep did not start.")


def _progress_of(session: Session) -> tuple[int, int, str]:
    """Return how many jobs or trials have ended, how many there are, and a line that says so."""
    states = {job: job.state() for job in session.folder.planned_jobs()}
    if isinstance(search := session.search, GridSearch):
        done, total, unit = sum(state in ENDED for state in states.values()), len(states), "jobs"
    else:
        done, total, unit = len(search.trials), search.settings.n_trials, "trials"
    running = [job for job, state in states.items() if state == "running"]
    steps = "".join(f", job {job.number} at step {job.step():,}" for job in running[:_LAST_LINES])
    return done, total, f"{done:,} of {total:,} {unit} done{steps}"


@contextlib.contextmanager
def _process_kept() -> Iterator[None]:
    """Put back what Hydra, the launchers and the command line's printing change."""
    arguments, variables = list(sys.argv), {name: os.environ.get(name) for name in _VARIABLES}
    if "optuna" not in sys.modules:  # importing it sets its logger up, which must then stay
        loggers = [logging.getLogger(name) for name in _LOGGERS if name != "optuna"]
    else:
        loggers = list(map(logging.getLogger, _LOGGERS))
    states = [(e, list(e.handlers), e.level, e.propagate, e.disabled) for e in loggers]
    try:
        with hydra_set_aside():
            yield
    finally:
        sys.argv[:] = arguments
        for name, value in variables.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
        for logger, handlers, level, propagate, disabled in states:
            logger.handlers, logger.propagate, logger.disabled = handlers, propagate, disabled
            logger.setLevel(level)
        if "optuna" in sys.modules and logging.getLogger("optuna") not in loggers:
            logging.getLogger("optuna").setLevel(logging.INFO)  # as its import left it
