"""The end of a sweep: its table, and its exit status."""

import statistics

from rich.table import Table
from rich.text import Text

from runner.cli import terminal
from runner.cli.terminal import number
from runner.config.sweeps import Outcome, SweepWatcher


def end_sweep(error: BaseException | None) -> int:
    sweep, SweepWatcher.current = SweepWatcher.current, None
    if sweep is None:
        return 0
    outcomes = sweep.outcomes()
    faulty = [outcome for outcome in outcomes if outcome.error]
    interrupted = isinstance(error, KeyboardInterrupt)
    sweep.close("interrupted" if interrupted else "failed" if error or faulty else "finished")
    if any(outcome.result for outcome in outcomes):
        terminal.out.print()
        terminal.out.print(_table(outcomes), soft_wrap=False)
        terminal.out.print(f"Saved in {terminal.short(sweep.folder.path)}")
        if sweep.folder.tracking().get("mlflow", {}).get("run_id"):
            terminal.out.print(f"See curves:  {terminal.curves(sweep.folder)}")
    return 0 if not faulty else 1 if any(outcome.result for outcome in faulty) else 2


def _table(outcomes: list[Outcome]) -> Table:
    table = Table(box=None, pad_edge=False)
    for name in ("job", "settings", "status"):
        table.add_column(name, overflow="fold")
    for name in ("steps", "best test", "last test"):
        table.add_column(name, justify="right", no_wrap=True)
    shared = set.intersection(*(set(outcome.overrides) for outcome in outcomes))
    for job, outcome in enumerate(outcomes):
        cells = [str(job), " ".join(word for word in outcome.overrides if word not in shared)]
        if result := outcome.result:
            last = statistics.fmean(result.test_returns) if result.test_returns else None
            steps = f"{result.env_steps or result.gradient_steps:,}"
            cells += [result.status, steps, number(result.best_return), number(last)]
        else:
            cells.append("refused" if outcome.error else "not started")
        table.add_row(*map(Text, cells))
    return table
