"""A sweep from start to end: open its folder, run its jobs, write its report, and sum it up."""

import contextlib
import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from runner.config.overrides import split_flags
from runner.config.sweeps.watcher import SweepRequested
from runner.launch.command_line import run_hydra
from runner.runs.result import Status
from runner.sweeps import display, passwords
from runner.sweeps.folder import SweepFolder
from runner.sweeps.multirun import Multirun
from runner.sweeps.resuming import command_for, project_of
from runner.sweeps.session import CommandOptions, Session
from runner.terminal import console, training

log = logging.getLogger(__name__)

T = TypeVar("T")
Conclusion: TypeAlias = Callable[[Session, bool], T]  # given whether the sweep has succeeded


def start_sweep(requested: SweepRequested, arguments: Sequence[str]) -> int:
    """Run a new sweep, or continue one that this very command began. Return the exit status."""
    flags = [flag for flag in split_flags(arguments)[1] if flag not in ("-m", "--multirun")]
    return run_sweep(requested, CommandOptions(flags), _exit_status)


def resume_sweep(path: Path, arguments: Sequence[str]) -> int:
    """Continue the sweep in this folder, and return the exit status."""
    folder = SweepFolder(path.resolve())
    words, options = command_for(folder, arguments)
    with console.paths_from(Path.cwd()), contextlib.chdir(project_of(folder)):
        requested = run_hydra(words, training.start)
        return run_sweep(requested, options, _exit_status) if requested else 0


def run_sweep(
    requested: SweepRequested,
    options: CommandOptions,
    conclude: Conclusion[T],
    watch: Callable[[Session], AbstractContextManager[Any]] = contextlib.nullcontext,
) -> T:
    """Run the jobs inside `watch`, and return what `conclude` makes of them."""
    console.show_log()  # Hydra has set logging up in its own way
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(passwords.forget)
        session = Session(Multirun(requested), options)
        cleanup.enter_context(session.opened())
        lines = display.JobLines(session)
        status: Status = "failed"
        try:
            with watch(session):
                session.run(lines.tell_job)
            status = "finished" if session.search.has_succeeded() else "failed"
        except KeyboardInterrupt:
            status = "interrupted"
            raise
        finally:
            if session.has_runs():
                _write_report(session.folder)
            session.end(status)
            display.sum_up(session, lines.shared, status)
        return conclude(session, status == "finished")


def _exit_status(session: Session, succeeded: bool) -> int:
    if succeeded:
        return 0
    states = {job.state() for job in session.folder.planned_jobs()} - {"finished", None}
    return 2 if states == {"refused"} else 1  # as for one run: the user's mistake, or a failure


def _write_report(folder: SweepFolder) -> None:
    from runner.report.outputs import write_report

    try:
        write_report([folder.path], folder.report_page)
    except Exception as error:  # the runs are what matters, and they are saved
        log.warning(f"{folder.report_page.name} was not written: {error}")
