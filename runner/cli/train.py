"""Training from the command line: one run, a resume, or a sweep."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from runner.cli import terminal
from runner.cli.terminal import command, short
from runner.config.compose import Job, run_hydra
from runner.config.overrides import split_flags
from runner.config.passwords import stripped
from runner.errors import UsageError
from runner.runs.folder import RunFolder
from runner.runs.result import Result

if TYPE_CHECKING:
    from runner.config.sweeps.session import Request


def main(arguments: list[str]) -> int:
    if any(word.startswith("resume=") for word in arguments):
        return _resume(arguments)
    return _start(arguments)


def _start(arguments: list[str], resumed: "Request | None" = None) -> int:
    handover = run_hydra(arguments, _run_job)
    if handover is None:
        return 0
    from runner.cli import sweep
    from runner.config.sweeps import passwords
    from runner.config.sweeps.multirun import Multirun
    from runner.config.sweeps.session import Request, Session

    terminal.show_log()
    flags = [flag for flag in split_flags(arguments)[1] if flag not in ("-m", "--multirun")]
    with passwords.forgotten_afterwards():
        return sweep.run(Session(Multirun(handover), resumed or Request(flags), sweep.JOB_MODULE))


def _resume_sweep(path: Path, arguments: list[str]) -> int:
    from runner.config.sweeps.folder import SweepFolder
    from runner.config.sweeps.resuming import command_for, project_of

    folder = SweepFolder(path.resolve())
    words, request = command_for(folder, arguments)
    with terminal.paths_from(Path.cwd()), contextlib.chdir(project_of(folder)):
        return _start(words, request)


def _resume(arguments: list[str]) -> int:
    from runner.cli import progress
    from runner.config import launch
    from runner.config.saved import SavedRun

    name, overrides = launch.split_resume(arguments)
    if name is None:
        return main(overrides)
    run = SavedRun.find(name)
    if run.folder.about().get("kind") == "sweep":
        return _resume_sweep(run.folder.path, overrides)
    if overrides[-2:] in (["--cfg", "job"], ["-c", "job"]):
        config = stripped(launch.resumed_config(run, overrides[:-2])[0])
        print(yaml.safe_dump(config, sort_keys=False), end="")
    elif flags := [word for word in overrides if word.startswith("-")]:
        raise UsageError(
            f"resume= continues a run as it was started, and does not take {flags[0]}."
        )
    else:
        _tell_next(_watched(run.folder.path, lambda: launch.resume(run, overrides, progress.show)))
    return 0


def _run_job(job: Job) -> None:
    from runner.cli import progress
    from runner.config import launch

    terminal.show_log()  # Hydra has set logging up in its own way
    _tell_next(_watched(job.folder, lambda: launch.start(job, progress.show)))


def _watched(path: Path, train: Callable[[], Result]) -> Result:
    from runner.cli import progress

    try:
        result = train()
    except KeyboardInterrupt:
        if RunFolder(path).exists():
            terminal.out.print(f"Interrupted. To continue:  {command(f'resume={short(path)}')}")
        raise
    progress.tell_result(result)
    return result


def _tell_next(result: Result) -> None:
    run, steps = short(result.path), result.env_steps or result.gradient_steps
    terminal.out.print(f"Score it:      {command('evaluate', run)}")
    terminal.out.print(
        f"Train longer:  {command(f'resume={run}', f'trainer.total_steps={2 * steps}')}"
    )
    if result.mlflow_run_id:
        terminal.out.print(f"See curves:    {terminal.curves(RunFolder(result.path))}")
