"""A sweep from the command line: a line for each job, a table at the end, and the exit status."""

import logging
import statistics
from pathlib import Path
from typing import TYPE_CHECKING

from rich.table import Table
from rich.text import Text

from runner.cli import terminal
from runner.cli.terminal import command, number, short
from runner.config.sweeps.folder import JobFiles, Note, SweepFolder
from runner.config.sweeps.grid import Grid
from runner.config.sweeps.session import Session
from runner.runs.result import Status

if TYPE_CHECKING:
    from optuna.trial import FrozenTrial

    from runner.config.sweeps.study import Study

log = logging.getLogger(__name__)

JOB_MODULE = "runner.cli.job"
_BEST_SHOWN = 10


def run(session: Session) -> int:
    folder, search = session.folder, session.search
    with session.opened():
        lines = _Lines(session)
        status: Status = "failed"
        try:
            session.run(lines.tell_job)
            if isinstance(search, Grid):
                succeeded = all(job.is_finished() for job in folder.planned_jobs())
            else:
                succeeded = search.best() is not None
            status = "finished" if succeeded else "failed"
        except KeyboardInterrupt:
            status = "interrupted"
            raise
        finally:
            if session.has_runs():
                _write_report(folder)
            session.end(status)
            _sum_up(session, lines.shared, status)
        states = {job.state() for job in folder.planned_jobs()} - {"finished", None}
        return 0 if succeeded else 2 if states == {"refused"} else 1


class _Lines:
    def __init__(self, session: Session) -> None:
        self._quiet = session.launcher.shows_jobs
        self._told: set[str] = set()
        folder, search, width = session.folder, session.search, session.launcher.width
        jobs = folder.planned_jobs()
        if isinstance(search, Grid):
            self.shared = set.intersection(*(set(job.plan().overrides) for job in jobs))
            done = sum(job.is_finished() for job in jobs)
            size = f"{len(jobs):,} jobs" + f", {done:,} finished before" * bool(done)
        else:
            self.shared = set(folder.about()["space"])
            size, search.on_trial = f"{search.n_trials:,} trials", self._tell_trial
        pace = f", {width} at a time" if width else ""
        terminal.out.print(f"{size}, {session.launcher.kind} launcher{pace}", style="bold")
        terminal.out.print(f"Saving to {short(folder.path)}")
        if not self._quiet:
            terminal.out.print(f"Each job's output is in {short(folder.jobs)}/NUMBER.log")

    def tell_job(self, job: JobFiles, note: Note) -> None:
        name = f"Job {job.number}"
        if note.state == "killed":
            log.warning(f"{name} was killed: {note.error}.")
        elif self._quiet:
            return
        elif note.state == "running":
            terminal.out.print(f"{name} started: {_settings(job, self.shared)}", style="dim")
        elif note.error:
            terminal.error(f"{name} {'was ' * (note.state == 'refused')}{note.state}: {note.error}")
        else:
            result = job.result()
            best = f", best test {number(result.best_return)}" if result else ""
            terminal.out.print(f"{name} {note.state} at step {job.step():,}{best}")
        for warning in note.warnings:
            if warning not in self._told:
                log.warning(f"{name}: {warning}")
        self._told.update(note.warnings)

    def _tell_trial(self, trial: "FrozenTrial") -> None:
        outcome = {"COMPLETE": "scored", "PRUNED": "was pruned at"}.get(trial.state.name)
        text = f"{outcome} {number(trial.value)}" if outcome else "failed"
        terminal.out.print(f"Trial {trial.number} {text}", style="bold")


def _settings(job: JobFiles, shared: set[str]) -> str:
    return " ".join(word for word in job.plan().overrides if word not in shared)


def _write_report(folder: SweepFolder) -> None:
    from runner.analysis.report import write_report

    try:
        write_report([folder.path], folder.report_page)
    except Exception as error:  # the runs are what matters, and they are saved
        log.warning(f"{folder.report_page.name} was not written: {error}")


def _sum_up(session: Session, shared: set[str], status: Status) -> None:
    folder, search, out = session.folder, session.search, terminal.out
    if session.has_runs():
        out.print()
        if isinstance(search, Grid):
            out.print(_jobs_table(folder.planned_jobs(), shared), soft_wrap=False)
        else:
            _tell_best(search, folder.best_experiment)
        out.print(f"Saved in {short(folder.path)}")
        if folder.report_page.exists():
            out.print(f"Compare:      {short(folder.report_page)}")
        if folder.tracking().get("mlflow", {}).get("run_id"):
            out.print(f"See curves:   {terminal.curves(folder)}")
    if status == "interrupted" or (status == "failed" and session.has_runs()):
        out.print(f"To continue:  {command(f'resume={short(folder.path)}')}")


def _jobs_table(jobs: list[JobFiles], shared: set[str]) -> Table:
    table = terminal.table(["job", "settings", "status"], ["steps", "best test", "last test"])
    for job in jobs:
        result = job.result()
        state = job.state() or ("interrupted" if result else "not started")
        cells = [str(job.number), _settings(job, shared), state]
        if result:
            last = statistics.fmean(result.test_returns) if result.test_returns else None
            cells += [f"{job.step():,}", number(result.best_return), number(last)]
        table.add_row(*map(Text, cells))
    return table


def _tell_best(study: "Study", experiment: Path) -> None:
    states = [trial.state.name for trial in study.trials]
    complete, pruned, failed = map(states.count, ("COMPLETE", "PRUNED", "FAIL"))
    terminal.out.print(f"Trials: {complete} complete, {pruned} pruned, {failed} failed")
    if not (ranking := study.ranking()):
        return
    table = terminal.table(["trial", "values"], ["last test"])
    for trial in ranking[:_BEST_SHOWN]:
        values = " ".join(
            f"{key}={f'{value:.3g}' if isinstance(value, float) else value}"
            for key, value in trial.params.items()
        )
        table.add_row(*map(Text, [str(trial.number), values, number(trial.value)]))
    terminal.out.print(table, soft_wrap=False)
    terminal.out.print(
        f"Best values:  copy {short(experiment)} to conf/experiment/NAME.yaml, for experiment=NAME"
    )
