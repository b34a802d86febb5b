"""A run as it trains: a bar on a terminal, and plain lines elsewhere."""

import contextlib
import datetime
import statistics
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.console import RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from runner.core.goal import RETURN
from runner.runs.result import Result
from runner.terminal import console
from runner.terminal.console import number
from runner.terminal.notebook import Panel
from runner.terminal.pace import Pace

if TYPE_CHECKING:
    from runner.training.loop import Loop


@contextlib.contextmanager
def show(loop: "Loop") -> Iterator[None]:
    """Print what the loop is about to train, and show its progress during the block."""
    trainer, how = loop.trainer, loop.numerics
    envs = trainer.parts.envs
    source = (
        f"{envs.num_envs} env{'s' * (envs.num_envs > 1)}"
        if envs
        else f"{len(trainer.parts.buffer or ()):,} rows"
    )
    console.out.print(
        f"{trainer.total_steps:,} {trainer.unit}, {trainer.kind} trainer, {source}, "
        f"{how['engine']} on {trainer.parts.engine.device}"
    )
    console.out.print(f"Saving to {console.short(loop.folder.path)}")
    view = _View(loop)
    if not console.out.is_terminal:
        loop.after_epoch = lambda: console.out.print(view.line())
        yield
        return
    # It reads the trainer's counters from its own thread, so training never waits for it.
    with Live(console=console.out, get_renderable=view.bar, refresh_per_second=2):
        yield


def show_in(panel: Panel, loop: "Loop") -> contextlib.AbstractContextManager[None]:
    """Return a context during which a notebook's panel follows the loop."""
    view, trainer = _View(loop), loop.trainer
    heading = f"Saving to {console.short(loop.folder.path)}\n"
    return panel.following(lambda: (trainer.step / trainer.total_steps, heading + view.line()))


def summary(result: Result) -> list[str]:
    """Return the lines with a finished run's counts and its best score."""
    steps = f"{result.env_steps:,} env steps and " if result.env_steps else ""
    lines = [
        f"Finished {steps}{result.gradient_steps:,} gradient steps, "
        f"in {result.train_seconds:.1f} s of training."
    ]
    if result.best_score is not None:
        is_return = result.best_metric == RETURN
        name = "test return" if is_return else result.best_metric
        has_both = not is_return and result.best_return is not None
        beside = f", with a test return of {number(result.best_return)}" if has_both else ""
        lines.append(
            f"Best {name} {number(result.best_score)}, at step {result.best_step:,}{beside}."
        )
    return lines


def tell_result(result: Result) -> None:
    """Print a finished run's counts and its best score."""
    for line in summary(result):
        console.out.print(line, style="bold")


class _View:
    def __init__(self, loop: "Loop") -> None:
        self._loop = loop
        self._pace = Pace(loop.trainer.step, time.monotonic())

    def _figures(self) -> str:
        trainer, progress = self._loop.trainer, self._loop.progress
        parts = []
        if progress.train_return is not None:
            parts.append(f"train {number(progress.train_return)}")
        is_return = progress.best_metric == RETURN
        if progress.test_returns:
            test = number(statistics.fmean(progress.test_returns))
            parts.append(f"test {test}" + f" (best {number(progress.best_return)})" * is_return)
        if not is_return and progress.best_score is not None:
            parts.append(f"best {progress.best_metric} {number(progress.best_score)}")
        if speed := self._pace.at(trainer.step, time.monotonic()):
            left = datetime.timedelta(
                seconds=round(max(0, trainer.total_steps - trainer.step) / speed)
            )
            parts += [f"{speed:,.0f} steps/s", f"{left} left"]
        return "  ".join(parts)

    def line(self) -> str:
        trainer = self._loop.trainer
        total = f"{trainer.total_steps:,}"
        return f"{trainer.step:>{len(total)},}/{total}  {self._figures()}"

    def bar(self) -> RenderableType:
        trainer, line = self._loop.trainer, self.line()
        grid = Table.grid(padding=(0, 1))
        width = max(4, min(30, console.out.width - len(line) - 2))
        grid.add_row(ProgressBar(trainer.total_steps, trainer.step, width), Text(line))
        return grid
