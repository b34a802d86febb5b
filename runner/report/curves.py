"""A group's learning curve, as the lines that both the page and the figures draw."""

import itertools
from dataclasses import dataclass
from typing import Literal

import numpy as np

from runner.core.spaces import Array
from runner.report.grouping import Group, Report, Task
from runner.report.logged_run import SECONDS, LoggedRun
from runner.report.statistics import Estimate, mean

MOST_SHOWN = 10  # curves in one plot: as many as there are colours
_MOST_POINTS = 150
_MARGIN = 0.15  # of the range of the returns
# Okabe and Ito's colours, which stay apart for colour-blind readers, and three more.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"),
    *("#56b4e9", "#332288", "#999933", "#882255", "#555555"),
)
LINE_KINDS = {
    "fewer": "dashed: the mean of the seeds that ran longer",
    "unfinished": "dotted: an unfinished run",
}


@dataclass
class Line:
    """One stretch of a learning curve, with its confidence band if it has one."""

    kind: Literal["all", "fewer", "unfinished"]
    x: Array
    y: Estimate


def lines_of(group: Group, metric: str, axis: str) -> list[Line]:
    """Return the lines of a group's curve.

    No run is extended past its end, and the band covers only what every seed reached.
    """
    lines = []
    if runs := [_points(run, metric, axis) for run in group.finished if metric in run.metrics]:
        start, end = max(x[0] for x, _ in runs), min(x[-1] for x, _ in runs)
        grid = np.unique(np.concatenate([x for x, _ in runs]))
        if start <= end:
            shared = _thinned(grid[(grid >= start) & (grid <= end)])
            lines.append(Line("all", shared, mean(_at(shared, runs))))
        if end < grid[-1]:
            later = _thinned(grid[grid >= end])
            lines.append(Line("fewer", later, Estimate(np.nanmean(_at(later, runs), -1))))
    for run in group.unfinished:
        if metric in run.metrics:
            x, y = _points(run, metric, axis)
            lines.append(Line("unfinished", _thinned(x), Estimate(_thinned(y))))
    return lines


def band_opacity(groups: list[Group]) -> float:
    """Return how opaque each band is: less with many, whose overlap would hide the lines."""
    bands = sum(len(group.finished) > 1 for group in groups[:MOST_SHOWN])
    return min(0.18, 0.4 / max(bands, 1))


def widest_view(task: Task) -> tuple[float, float]:
    """Return the y axis's limits, since the band of two seeds would flatten every curve."""
    runs = (run for group in task.groups for run in group.runs if task.metric in run.metrics)
    values = np.concatenate([[], *(run.metrics[task.metric][1] for run in runs)])
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
    margin = _MARGIN * (high - low or abs(high) or 1)
    return low - margin, high + margin


def colours(report: Report) -> dict[str, str]:
    """Return each method's colour, which it keeps from one env to the next."""
    names = list(dict.fromkeys(group.method for group in report.groups))
    if len(names) <= len(COLOURS):
        names.sort()
    return dict(zip(names, itertools.cycle(COLOURS), strict=False))


def plot_colours(labels: list[str], usual: dict[str, str]) -> list[str]:
    """Return the labels' usual colours, unless two curves in one plot would then look alike."""
    shown = labels[:MOST_SHOWN]
    if len({usual[label] for label in shown}) == len(shown):
        return [usual[label] for label in labels]
    return list(itertools.islice(itertools.cycle(COLOURS), len(labels)))


def _points(run: LoggedRun, metric: str, axis: str) -> tuple[Array, Array]:
    steps, values = run.metrics[metric]
    if axis == "steps":
        return steps, values
    clock = np.hstack([np.zeros((2, 1)), run.metrics.get(SECONDS, np.zeros((2, 0)))])
    return np.interp(steps, clock[0], clock[1]), values


def _at(grid: Array, runs: list[tuple[Array, Array]]) -> Array:
    return np.stack([np.interp(grid, x, y, np.nan, np.nan) for x, y in runs], -1)


def _thinned(values: Array) -> Array:
    """Both ends are kept."""
    places = np.linspace(0, len(values) - 1, min(len(values), _MOST_POINTS))
    kept: Array = values[places.round().astype(int)]
    return kept
