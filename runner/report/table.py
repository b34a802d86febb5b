"""A report's two tables: the tests during training, and the scores that `evaluate` has kept."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from runner.report import notes
from runner.report.evaluated import Scores
from runner.report.grouping import Group, Report, tally
from runner.report.logged_run import TEST
from runner.report.statistics import Estimate

TESTS_START = ("env", "method", "seeds", "steps")
SCORES_START = ("env", "method", "evaluated on", "seeds", "episodes")
TESTS_CSV = (
    *("env", "method", "seeds", "min_steps", "max_steps"),
    *("final_return", "final_low", "final_high", "best_return", "best_low", "best_high"),
    *("unfinished", "stopped_at_goal"),
)
_METRIC_CSV = (
    *("metric", "metric_seeds", "metric_final", "metric_final_low", "metric_final_high"),
    *("metric_best", "metric_best_low", "metric_best_high"),
)
SCORES_CSV = (
    *("env", "method", "evaluated_on", "seeds", "min_episodes", "max_episodes"),
    *("metric", "mean", "low", "high", "left_out"),
)
SCORES_CAPTION = (
    "Each run's best agent, as the evaluate command scored it. Means over seeds, with 95% "
    "confidence intervals."
)


@dataclass
class TextTable:
    """A table to read, and the same with every digit as `records`, whose first has the names."""

    headings: list[str]
    rows: list[list[str]]
    numeric: range  # of the columns
    caption: str
    notes: list[str]
    records: list[Sequence[object]]

    def __post_init__(self) -> None:
        if not any(row[-1] for row in self.rows):  # no run was left out
            self.headings, self.rows = self.headings[:-1], [row[:-1] for row in self.rows]


def of_tests(report: Report) -> TextTable:
    """Return the table of each method's final and best values."""
    metric, rows = report.metric, []
    name = report.labels.get(metric) or short_name(metric)
    records: list[Sequence[object]] = [TESTS_CSV + (_METRIC_CSV if metric != TEST else ())]
    for task in report.tasks:
        for group in task.groups:
            steps = _ends([run.steps for run in group.finished])
            seeds = share(len(group.finals(metric)), len(group.finished))
            final, best = group.final(metric), group.best(metric)
            results = with_interval(final) + "*" * bool(group.stopped_at_goal), with_interval(best)
            left_out = tally(run.status for run in group.unfinished)
            reached = span(steps) + " (pruned)" * any(run.was_pruned for run in group.finished)
            rows.append([task.name, group.label, seeds, reached, *results, left_out])
            record = [
                task.name,
                group.exact_label,
                len(group.finished),
                *steps,
                *_numbers(group, TEST),
            ]
            record += [len(group.unfinished), group.stopped_at_goal]
            if metric != TEST:
                record += [metric, len(group.finals(metric)), *_numbers(group, metric)]
            records.append(record)
    chose = all(run.best_metric == metric for run in report.runs)
    columns = [f"final {name}", f"best {name}" if chose else f"{name} at best", "left out"]
    said = notes.caption(report), notes.on_tests(report)
    return TextTable([*TESTS_START, *columns], rows, range(2, 6), *said, records)


def of_scores(scores: Scores) -> TextTable:
    """Return the table of each method's evaluations."""
    metric, rows = scores.metric, []
    records: list[Sequence[object]] = [SCORES_CSV]
    for row in scores.rows:
        names = [row.task.short_name, row.group.label, scores.labels.get(row.on, row.on)]
        seeds, mean = len(row.values(metric)), row.mean(metric)
        episodes = _ends([len(each.returns) for each in row.scores])
        numbers = [share(seeds, len(row.scores)), span(episodes), with_interval(mean)]
        rows.append([*names, *numbers, tally(why for _, why in row.left_out)])
        lacking = len(row.group.runs) - seeds
        names[1] = row.group.exact_label
        records.append([*names, seeds, *episodes, metric, *(mean or [None] * 3), lacking])
    lower = scores.rows and all(row.task.minimises(metric) for row in scores.rows)
    caption = SCORES_CAPTION + " Lower is better." * bool(lower)
    headings = [*SCORES_START, scores.labels.get(metric) or short_name(metric), "left out"]
    return TextTable(headings, rows, range(3, 6), caption, scores.notes(), records)


def short_name(metric: str) -> str:
    """Return a metric's name for a column's heading."""
    name = metric.removeprefix("test/info/")
    if name in ("return", "length", "success_rate"):  # the env's own, which ours would hide
        return metric
    return "success rate" if name == "test/success_rate" else name.removeprefix("test/")


def with_interval(estimate: Estimate | None) -> str:
    """Return an estimate as text, such as 1.0 [0.5, 1.5]."""
    if estimate is None:
        return "-"
    size = max(abs(each) for each in estimate if each is not None)
    places = min(8, max(1, 2 - math.floor(math.log10(size)))) if 0 < size < math.inf else 1
    value, low, high = (None if each is None else f"{each:z.{places}f}" for each in estimate)
    return f"{value}" if low is None else f"{value} [{low}, {high}]"


def share(part: int, whole: int) -> str:
    """Return a count of seeds, which says so if a mean is over only some of them."""
    return f"{part} of {whole}" if 0 < part < whole else str(whole)


def span(counts: Sequence[int | None]) -> str:
    """Return the range of some counts, as in "10 to 20"."""
    known = [each for each in counts if each is not None]
    return (
        " to ".join(f"{each:,}" for each in dict.fromkeys(_ends(known)) if each is not None) or "-"
    )


def _ends(counts: list[int]) -> list[int | None]:
    return [min(counts, default=None), max(counts, default=None)]


def _numbers(group: Group, metric: str) -> list[float | None]:
    return [*(group.final(metric) or [None] * 3), *(group.best(metric) or [None] * 3)]
