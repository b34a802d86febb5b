"""Each run's diagnostics, as the data that the page draws them from."""

from typing import Any

import numpy as np

from runner.core.spaces import Array
from runner.report.grouping import Report
from runner.report.logged_run import TRAIN, LoggedRun

_ALL_POINTS = 150_000  # on one page, which is about 1 MB
_FEWEST_POINTS, _MOST_POINTS = 12, 200  # in one line
# The start of a name, or its end, and what to look for. Plots come in this order.
_HINTS = {
    "test/": "Tests, without exploration.",
    TRAIN: "Training episodes. If only these rise, the tests' env or greedy actions differ.",
    "curriculum/": "A drop in return may only mean that the task got harder.",
    "diagnostics/explained_variance": "Near 1 the critic predicts returns. At 0 or less it fails.",
    "diagnostics/clip_fraction": "Near 0 the policy barely moves. Above 0.3, lower policy.lr.",
    "diagnostics/q_mean": "It should level off near the discounted return, and not run away.",
    "diagnostics/actions_at_bounds": "Near 1 the actions saturate. Check the scale of the inputs.",
    "diagnostics/gail_accuracy": "At 0.5 the policy passes for the expert. Near 1 it stalls.",
    "diagnostics/rnd_reward": "The mean bonus for a step. Keep it far below a goal's reward.",
    "grad_norm": "Spikes or steady growth come before divergence.",
    "diagnostics/": "",
    "loss/": "",
    "rate/": "",
    "train/steps_per_second": "",
}


def for_page(report: Report) -> dict[str, Any]:
    """Return the metrics' names and hints, and for each group the lines of its runs.

    A line is the place of its steps in `steps`, which many lines share, and its values.
    """
    series = {id(run): _series(run, report.metric) for run in report.runs}
    lines = sum(map(len, series.values()))
    most = int(np.clip(_ALL_POINTS // max(lines, 1), _FEWEST_POINTS, _MOST_POINTS))
    steps: dict[tuple[int, ...], int] = {}
    names = sorted({name for each in series.values() for name in each}, key=_place)

    def line(points: Array) -> list[Any]:
        x, y = _binned(points, most)
        return [steps.setdefault(tuple(x.astype(int).tolist()), len(steps)), _rounded(y)]

    def entry(run: LoggedRun) -> dict[str, Any]:
        own = series[id(run)]
        return {
            "name": f"seed {run.settings.get('seed')}",
            "where": run.where,
            "status": run.outcome,
            "error": (run.error or "")[:300],
            "lines": {n: line(own[name]) for n, name in enumerate(names) if name in own},
        }

    groups = [
        {"x": task.x_title("steps"), "runs": list(map(entry, group.runs))}
        for task in report.tasks
        for group in task.groups
    ]
    hints = [[*_HINTS.values(), ""][_place(name)[0]] for name in names]
    return {"names": names, "hints": hints, "steps": list(steps), "groups": groups}


def _series(run: LoggedRun, metric: str) -> dict[str, Array]:
    shown = {metric, TRAIN} | {name for name in run.metrics if name.startswith("test/")}
    return {name: run.metrics[name] for name in shown & run.metrics.keys()} | run.diagnostics


def _place(name: str) -> tuple[int, str]:
    fits = (n for n, part in enumerate(_HINTS) if name.startswith(part) or name.endswith(part))
    return next(fits, len(_HINTS)), name


def _binned(points: Array, most: int) -> tuple[Array, Array]:
    """Return the means of neighbouring points, since a sample of them could miss a spike."""
    steps, values = points
    edges = np.linspace(0, len(steps), min(most, len(steps)) + 1).round().astype(int)
    return steps[edges[1:] - 1], np.add.reduceat(values, edges[:-1]) / np.diff(edges)


def _rounded(values: Array) -> list[float]:
    return [float(f"{value:.4g}") for value in values.tolist()]
