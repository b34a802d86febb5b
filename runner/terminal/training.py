"""Trains one run in front of the user: its progress, its result, and what to do next."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from runner.config.compose import Job
from runner.deploy.attachments import make_attachments
from runner.launch import own_envs, starting
from runner.runs.folder import RunFolder
from runner.runs.result import Result
from runner.terminal import console, notebook, progress
from runner.terminal.console import command, short


def start(job: Job) -> None:
    """Train a job that Hydra has composed."""
    console.show_log()  # Hydra has set logging up in its own way
    train(starting.start(job), job.folder)


def train(opening: AbstractContextManager[starting.Launch], path: Path) -> None:
    """Open the run whose folder is `path`, and train it."""
    try:
        with opening as launch:
            with progress.show(launch.loop):
                launch.loop.train()
            make_attachments(launch.loop.folder)
    except KeyboardInterrupt:
        if RunFolder(path).exists():
            console.out.print(f"Interrupted. To continue:  {command(f'resume={short(path)}')}")
        raise
    progress.tell_result(result := launch.result())
    run, steps = short(result.path), result.env_steps or result.gradient_steps
    console.out.print(f"Score it:      {command('evaluate', run)}")
    longer = command(f"resume={run}", f"trainer.total_steps={2 * steps}")
    console.out.print(f"Train longer:  {longer}")
    if result.mlflow_run_id:
        console.out.print(f"See curves:    {console.curves(launch.folder)}")


def train_from_python(overrides: Sequence[str]) -> Result:
    """Train for `runner.run`, which shows its progress in a notebook, and nowhere else."""
    opening = starting.start_or_resume(overrides)
    if notebook.is_active():
        return _train_in_notebook(opening)
    with opening as launch:
        launch.loop.train()
        make_attachments(launch.loop.folder)
    return launch.result()


def _train_in_notebook(opening: AbstractContextManager[starting.Launch]) -> Result:
    panel, launch = notebook.Panel("Making the envs and the policy."), None
    try:
        with opening as launch:
            with progress.show_in(panel, launch.loop):
                launch.loop.train()
            make_attachments(launch.loop.folder)
    except BaseException as error:
        text = "The run did not start."
        if launch:
            how = "Interrupted" if isinstance(error, KeyboardInterrupt) else "Failed"
            again = f"runner.run({{'resume': {short(launch.folder.path)!r}}})"
            text = f"{how} at step {launch.loop.trainer.step:,}. To continue:  {again}"
            if how == "Failed":
                text = "\n".join([text, *own_envs.advice_after_failure(launch.folder.path)])
        panel.draw(None, text)
        raise
    result = launch.result()
    lines = [launch.folder.about()["name"], *progress.summary(result)]
    panel.draw(None, "\n".join([*lines, f"Saved in {short(result.path)}"]))
    return result
