"""What a sweep prints: a line for each job, and a table at the end."""

import logging
import select
from pathlib import Path
from typing import TYPE_CHECKING

from rich.markup import escape
from rich.table import Table
from rich.text import Text

from runner.core.goal import RETURN
from runner.launch.own_envs import advice_after_failure
from runner.runs.metrics import read_points
from runner.runs.result import Status
from runner.sweeps.folder import JobFiles, JobStatus
from runner.sweeps.grid import GridSearch
from runner.sweeps.session import Session
from runner.terminal import console
from runner.terminal.console import command, number, short

if TYPE_CHECKING:
    from optuna.trial import FrozenTrial

    from runner.sweeps.tuning import OptunaSearch

log = logging.getLogger(__name__)

_BEST_SHOWN = 10


class JobLines:
    """Prints a sweep's heading, and then a line whenever a job or a trial starts or ends."""

    def __init__(self, session: Session) -> None:
        self._quiet = session.launcher.shows_jobs
        self._told: set[str] = set()
        folder, search, parallel_jobs = (
            session.folder,
            session.search,
            session.launcher.parallel_jobs,
        )
        jobs = folder.planned_jobs()
        if isinstance(search, GridSearch):
            self.shared = set.intersection(*(set(job.plan().overrides) for job in jobs))
            done = sum(job.is_finished() for job in jobs)
            size = f"{len(jobs):,} jobs" + f", {done:,} finished before" * bool(done)
        else:
            self.shared = set(folder.about()["space"])
            size, search.on_trial = f"{search.settings.n_trials:,} trials", self._tell_trial
        pace = f", {parallel_jobs} at a time" if parallel_jobs else ""
        console.out.print(f"{size}, {session.launcher.kind} launcher{pace}", style="bold")
        console.out.print(f"Saving to {short(folder.path)}")
        if not self._quiet:
            console.out.print(f"Each job's output is in {short(folder.jobs)}/NUMBER.log")

    def tell_job(self, job: JobFiles, status: JobStatus) -> None:
        """Print a job's new status, and those of its warnings that are new."""
        name = f"Job {job.number}"
        if status.state == "killed":
            log.warning(f"{name} was killed: {status.error}.")
        elif self._quiet and not _is_output_closed():  # a line of its own then stops the sweep
            return
        elif status.state == "running":
            console.out.print(f"{name} started: {_settings(job, self.shared)}", style="dim")
        elif status.error:
            console.error(
                f"{name} {'was ' * (status.state == 'refused')}{status.state}: {status.error}"
            )
        else:
            result = job.result()
            best = (
                f", best {_label(result.best_metric)} {number(result.best_score)}" if result else ""
            )
            console.out.print(f"{name} {status.state} at step {job.step():,}{best}")
        for warning in status.warnings:
            if warning not in self._told:
                log.warning(f"{name}: {warning}")
        self._told.update(status.warnings)

    def _tell_trial(self, trial: "FrozenTrial") -> None:
        outcome = {"COMPLETE": "scored", "PRUNED": "was pruned at"}.get(trial.state.name)
        text = f"{outcome} {number(trial.value)}" if outcome else "failed"
        console.out.print(f"Trial {trial.number} {text}", style="bold")


def _is_output_closed() -> bool:
    (output := select.poll()).register(1, 0)
    return any(event & (select.POLLERR | select.POLLHUP) for _, event in output.poll(0))


def _label(metric: str) -> str:
    return "test" if metric == RETURN else metric


def _settings(job: JobFiles, shared: set[str]) -> str:
    return " ".join(word.lstrip("+") for word in job.plan().overrides if word not in shared)


def sum_up(session: Session, shared: set[str], status: Status) -> None:
    """Print the table of results, and what to do next. `shared` are the overrides of all jobs."""
    folder, search, out = session.folder, session.search, console.out
    if session.has_runs():
        out.print()
        if isinstance(search, GridSearch):
            out.print(_jobs_table(folder.planned_jobs(), shared), soft_wrap=False)
        else:
            _tell_best(search, folder.best_experiment)
        out.print(f"Saved in {short(folder.path)}")
        if folder.report_page.exists():
            out.print(f"Compare:      {short(folder.report_page)}")
        if folder.tracking().get("mlflow", {}).get("run_id"):
            out.print(f"See curves:   {console.curves(folder)}")
    if status == "interrupted" or (status == "failed" and session.has_runs()):
        out.print(f"To continue:  {command(f'resume={short(folder.path)}')}")
        for line in advice_after_failure(folder.path) if status == "failed" else ():
            out.print(line)


def _jobs_table(jobs: list[JobFiles], shared: set[str]) -> Table:
    metrics = {result.best_metric for job in jobs if (result := job.result())}
    metric = metrics.pop() if len(metrics) == 1 else RETURN
    numbers = ["steps", f"best {_label(metric)}", f"last {_label(metric)}"]
    table = console.table(["job", "settings", "status"], list(map(escape, numbers)))
    for job in jobs:
        result = job.result()
        state = job.state() or ("interrupted" if result else "not started")
        cells = [str(job.number), _settings(job, shared), state]
        if result:
            best = result.best_score if metric == result.best_metric else result.best_return
            points = read_points(job.run().metrics_file)
            last = [None, *(point[metric] for point in points if metric in point)][-1]
            cells += [f"{job.step():,}", number(best), number(last)]
        table.add_row(*map(Text, cells))
    return table


def _tell_best(study: "OptunaSearch", experiment: Path) -> None:
    states = [trial.state.name for trial in study.trials]
    complete, pruned, failed = map(states.count, ("COMPLETE", "PRUNED", "FAIL"))
    console.out.print(f"Trials: {complete} complete, {pruned} pruned, {failed} failed")
    if not (ranking := study.ranking()):
        return
    table = console.table(["trial", "values"], [escape(f"last {_label(study.goal.metric)}")])
    for trial in ranking[:_BEST_SHOWN]:
        values = " ".join(
            f"{key}={f'{value:.3g}' if isinstance(value, float) else value}"
            for key, value in trial.params.items()
        )
        table.add_row(*map(Text, [str(trial.number), values, number(trial.value)]))
    console.out.print(table, soft_wrap=False)
    console.out.print(
        f"Best values:  copy {short(experiment)} to conf/experiment/NAME.yaml, for experiment=NAME"
    )
