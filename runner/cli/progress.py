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

from runner.cli import terminal
from runner.cli.pace import Pace
from runner.cli.terminal import number
from runner.runs.result import Result

if TYPE_CHECKING:
    from runner.training.loop import Loop


@contextlib.contextmanager
def show(loop: "Loop") -> Iterator[None]:
    trainer, how = loop.trainer, loop.arithmetic
    envs = trainer.parts.envs
    source = (
        f"{envs.num_envs} env{'s' * (envs.num_envs > 1)}"
        if envs
        else f"{len(trainer.parts.buffer or ()):,} rows"
    )
    terminal.out.print(
        f"{trainer.total_steps:,} {trainer.unit}, {trainer.kind} trainer, {source}, "
        f"{how['engine']} on {trainer.parts.engine.device}"
    )
    terminal.out.print(f"Saving to {terminal.short(loop.folder.path)}")
    view = _View(loop)
    if not terminal.out.is_terminal:
        loop.after_epoch = lambda: terminal.out.print(view.line())
        yield
        return
    # It reads the trainer's counters from its own thread, so training never waits for it.
    with Live(console=terminal.out, get_renderable=view.bar, refresh_per_second=2):
        yield


def tell_result(result: Result) -> None:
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


class _View:
    def __init__(self, loop: "Loop") -> None:
        self._loop = loop
        self._pace = Pace(loop.trainer.step, time.monotonic())

    def _figures(self) -> str:
        trainer, progress = self._loop.trainer, self._loop.progress
        parts = []
        if progress.train_return is not None:
            parts.append(f"train {number(progress.train_return)}")
        if progress.test_returns:
            test = number(statistics.fmean(progress.test_returns))
            parts.append(f"test {test} (best {number(progress.best_return)})")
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
        width = max(4, min(30, terminal.out.width - len(line) - 2))
        grid.add_row(ProgressBar(trainer.total_steps, trainer.step, width), Text(line))
        return grid
