"""What a reader must know before trusting the table of final and best values."""

from collections.abc import Iterable

from runner.report.grouping import Report, count, some_of, tally
from runner.report.logged_run import TEST

_FEW_SEEDS = 5


def caption(report: Report) -> str:
    """Return what the table's final and best values are."""
    goals = sorted({(run.best_metric, run.minimises) for run in report.runs})
    last = "last test" if report.metric.startswith("test/") else "last value"
    start = f"Means over seeds, with 95% confidence intervals. Final is a run's {last}."
    if goals == [(report.metric, False)]:
        return f"{start} Best is its highest, which luck inflates."
    if goals == [(report.metric, True)]:
        return f"{start} Best is its lowest, which luck flatters. Lower is better."
    chosen = " or ".join(f"{'lowest' if low else 'highest'} {name}" for name, low in goals)
    return f"{start} Best is the checkpoint with its {chosen}, a choice that luck flatters."


def on_tests(report: Report) -> list[str]:
    """Return a sentence for each thing that was left out, or that biases a mean."""
    notes, groups = list(report.omissions), report.groups
    if report.references and len(report.tasks) == 1:
        notes.append("--reference has no effect, since it scales returns across envs.")
    if unfinished := [run.status for group in groups for run in group.unfinished]:
        notes.append(
            f"Left out of the means: {count(len(unfinished), 'unfinished run')} "
            f"({tally(unfinished)}). Leaving out runs that diverged flatters a method."
        )
    finished = [run for group in groups for run in group.finished]
    if failed := [run for run in finished if run.last_test_failed]:
        notes.append(
            f"Left out of the final and best returns: {count(len(failed), 'run')} whose last "
            f"test is not finite ({some_of(failed, 3)}). That flatters a method."
        )
    if at_goal := sum(group.stopped_at_goal for group in groups):
        notes.append(
            f"* trainer.stop_return ended {count(at_goal, 'run')} at the first test that was "
            "high enough, so luck inflates the final return too. `evaluate` scores it afresh."
        )
    if pruned := [run for run in finished if run.was_pruned]:
        notes.append(f"A study pruned {count(len(pruned), 'run')}: {some_of(pruned)}.")
    notes += _on_gaps(report)
    if any(len({run.steps for run in group.finished}) > 1 for group in groups):
        notes.append(
            "Some seeds stopped earlier than others. Each final value is from the run's own end."
        )
    return notes + on_seeds(len(group.finals(report.metric)) for group in groups)


def on_seeds(counts: Iterable[int]) -> list[str]:
    """Return what these numbers of seeds mean for the intervals."""
    seeds, notes = set(counts), []
    if 1 in seeds:
        notes.append("A single seed has no interval.")
    if seeds & set(range(2, _FEW_SEEDS)):
        notes.append(
            f"With fewer than {_FEW_SEEDS} seeds, an interval relies on their scores being "
            "about normal. It is too narrow for a method that now and then fails outright."
        )
    return notes


def _on_gaps(report: Report) -> list[str]:
    metric, notes = report.metric, []
    sound = [run for group in report.groups for run in group.finished if not run.last_test_failed]
    lacking = [run for run in sound if run.final(metric) is None]
    if lacking and metric == TEST:
        runs = count(len(lacking), "run")
        notes.append(f"There is no final or best return for {runs} without tests.")
    elif lacking:
        notes.append(f"Left out, for want of a final {metric}: {some_of(lacking)}.")
    if no_best := [r for r in sound if r.final(metric) is not None and r.best(metric) is None]:
        notes.append(f"There is no {metric} at the best checkpoint of {some_of(no_best)}.")
    return notes
