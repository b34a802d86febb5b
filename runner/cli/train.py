"""Training from the command line: one run, a resume, or a sweep."""

import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from runner.cli import terminal
from runner.cli.terminal import command, number, short
from runner.config.compose import Job, run_hydra
from runner.errors import TrainingError, UsageError
from runner.runs.folder import RunFolder
from runner.runs.result import Result


def main(arguments: list[str]) -> int:
    if any(word.startswith("resume=") for word in arguments):
        return _resume(arguments)
    try:
        run_hydra(arguments, _run_job)
    except BaseException as error:
        _end_sweep(error)
        raise
    return _end_sweep(None)


def _end_sweep(error: BaseException | None) -> int:
    if "runner.config.sweeps" not in sys.modules:
        return 0
    from runner.cli.sweep import end_sweep

    return end_sweep(error)


def _resume(arguments: list[str]) -> int:
    from runner.cli import progress
    from runner.config import launch
    from runner.config.saved import SavedRun

    name, overrides = launch.split_resume(arguments)
    if name is None:
        return main(overrides)
    run = SavedRun.find(name)
    if overrides[-2:] in (["--cfg", "job"], ["-c", "job"]):
        print(
            yaml.safe_dump(launch.resumed_config(run, overrides[:-2])[0], sort_keys=False), end=""
        )
    elif flags := [word for word in overrides if word.startswith("-")]:
        raise UsageError(
            f"resume= continues a run as it was started, and does not take {flags[0]}."
        )
    else:
        _tell_next(_watched(run.folder.path, lambda: launch.resume(run, overrides, progress.show)))
    return 0


def _run_job(job: Job) -> Any:
    from runner.cli import progress
    from runner.config import launch
    from runner.config.sweeps import Sweep

    terminal.show_log()  # a launcher may have moved the job to a new process
    if job.sweep is None:
        result = _watched(job.folder, lambda: launch.start(job, progress.show))
        _tell_next(result)
        return result.best_return
    sweep = Sweep(job.sweep)
    sweep.note(job)
    terminal.out.print(f"\nJob {job.number}", style="bold")
    try:
        return _watched(job.folder, lambda: launch.start(job, progress.show)).best_return
    except Exception as error:  # the other jobs go on, and the sweep's table reports this one
        if isinstance(error, UsageError | TrainingError):
            terminal.error(str(error))
        else:
            traceback.print_exc()
        sweep.note(job, str(error) or type(error).__name__)
        return None


def _watched(path: Path, train: Callable[[], Result]) -> Result:
    try:
        result = train()
    except KeyboardInterrupt:
        if RunFolder(path).exists():
            terminal.out.print(f"Interrupted. To continue:  {command(f'resume={short(path)}')}")
        raise
    steps = f"{result.env_steps:,} env steps and " if result.env_steps else ""
    terminal.out.print(
        f"Finished {steps}{result.gradient_steps:,} gradient steps, "
        f"in {result.train_seconds:.1f} s of training.",
        style="bold",
    )
    if result.best_return is not None:
        terminal.out.print(
            f"Best test return {number(result.best_return)}, at step {result.best_step:,}.",
            style="bold",
        )
    return result


def _tell_next(result: Result) -> None:
    run, steps = short(result.path), result.env_steps or result.gradient_steps
    terminal.out.print(f"Score it:      {command('evaluate', run)}")
    terminal.out.print(
        f"Train longer:  {command(f'resume={run}', f'trainer.total_steps={2 * steps}')}"
    )
    if result.mlflow_run_id:
        terminal.out.print(f"See curves:    {terminal.curves(RunFolder(result.path))}")
