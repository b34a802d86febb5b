"""The table of final and best returns: to read, as Markdown, and as CSV."""

import csv
import io
import math
import re

from runner.analysis.report.study import Group, Study, tally
from runner.analysis.statistics import Estimate

HEADINGS = ("env", "method", "seeds", "steps", "final return", "best return", "left out")
NUMERIC = range(2, 6)
CAPTION = (
    "Means over seeds, with 95% confidence intervals. Final is a run's last test. Best is its "
    "highest, which luck inflates."
)
CSV_HEADINGS = (
    *("env", "method", "seeds", "min_steps", "max_steps"),
    *("final_return", "final_low", "final_high", "best_return", "best_low", "best_high"),
    "unfinished",
)
MARKDOWN_HEADING = f"| {' | '.join(HEADINGS[:-1])} |"


def cells(study: Study) -> list[list[str]]:
    """The headings and the rows. The last column is there only if a run was left out."""
    rows = [list(HEADINGS)]
    for task in study.tasks:
        for group in task.groups:
            steps = " to ".join(f"{each:,}" for each in dict.fromkeys(_steps(group))) or "-"
            final = with_interval(group.final) + "*" * bool(group.stopped_at_goal)
            results = final, with_interval(group.best)
            seeds = str(len(group.finished))
            rows.append([task.name, group.label, seeds, steps, *results, tally(group.unfinished)])
    return rows if any(row[-1] for row in rows[1:]) else [row[:-1] for row in rows]


def with_interval(estimate: Estimate | None) -> str:
    if estimate is None:
        return "-"
    size = max(abs(each) for each in estimate if each is not None)
    places = min(8, max(1, 2 - math.floor(math.log10(size)))) if size else 1
    value, low, high = (None if each is None else f"{each:z.{places}f}" for each in estimate)
    return f"{value}" if low is None else f"{value} [{low}, {high}]"


def as_markdown(study: Study) -> str:
    headings, *rows = cells(study)
    rule = ["--:" if column in NUMERIC else "---" for column in range(len(headings))]
    rows = [[_plain(row[0]), _plain(row[1]), *row[2:]] for row in rows]
    lines = [f"| {' | '.join(row)} |" for row in (headings, rule, *rows)]
    return "\n\n".join(["\n".join(lines), CAPTION, *map(_plain, study.notes)]) + "\n"


def as_csv(study: Study) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*CSV_HEADINGS, "stopped_at_goal"])
    for task in study.tasks:
        for group in task.groups:
            numbers: list[object] = [len(group.finished)]
            numbers += _steps(group) or [None] * 2
            numbers += [*(group.final or [None] * 3), *(group.best or [None] * 3)]
            names = _no_formula(task.name), _no_formula(group.label)
            writer.writerow([*names, *numbers, len(group.unfinished), group.stopped_at_goal])
    return text.getvalue()


def _steps(group: Group) -> list[int]:
    steps = [run.steps for run in group.finished]
    return [min(steps), max(steps)] if steps else []


def _plain(text: str) -> str:
    """Markdown would take these characters for markup."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def _no_formula(text: str) -> str:
    """A spreadsheet runs a cell that starts with one of these, unless a quote comes first."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
