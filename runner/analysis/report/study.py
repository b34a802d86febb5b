"""Runs, grouped by task and method. Every kind of output is drawn from this."""

import functools
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from runner.analysis import statistics
from runner.analysis.report import labels
from runner.analysis.report.sources import TEST, TRAIN, Found, Run
from runner.analysis.statistics import Estimate
from runner.errors import UsageError, suggest
from runner.spaces import Array

_Key = frozenset[tuple[str, str]]
_FEW_SEEDS = 5
_METRIC_NAMES = {TEST: "test return", TRAIN: "training return"}


@dataclass
class Group:
    """The seeds of one method on one task. Only finished runs enter its statistics."""

    label: str
    settings: labels.Settings
    runs: list[Run]
    method: str = ""  # its name across envs, where the label has only what differs on this one

    @property
    def finished(self) -> list[Run]:
        return [run for run in self.runs if run.status == "finished"]

    @property
    def unfinished(self) -> list[Run]:
        return [run for run in self.runs if run.status != "finished"]

    @property
    def legend(self) -> str:
        return (
            f"{self.label} ({count(len(self.finished), 'seed') if self.finished else 'unfinished'})"
        )

    @property
    def tests(self) -> list[Array]:
        tested = (run for run in self.finished if TEST in run.metrics)
        return [run.metrics[TEST][1] for run in tested if not run.last_test_failed]

    @property
    def stopped_at_goal(self) -> int:
        return sum(run.stopped_at_goal and not run.last_test_failed for run in self.finished)

    @property
    def final_returns(self) -> Array:
        return np.array([returns[-1] for returns in self.tests])

    @functools.cached_property
    def final(self) -> Estimate | None:
        return statistics.mean(self.final_returns) if self.tests else None

    @functools.cached_property
    def best(self) -> Estimate | None:
        return statistics.mean(list(map(max, self.tests))) if self.tests else None


@dataclass
class Task:
    """An env with its settings, and its dataset if the training was offline."""

    name: str
    groups: list[Group]  # the highest final return first
    metric: str  # of the curves
    offline: bool

    @property
    def y_title(self) -> str:
        return _METRIC_NAMES.get(self.metric, self.metric)

    def x_title(self, axis: str) -> str:
        steps = "gradient steps" if self.offline else "env steps"
        return steps if axis == "steps" else "seconds of training"


class Study:
    """`references` has, by env, the returns that count as 0 and as 1 across envs."""

    def __init__(
        self,
        found: Found,
        metric: str | None = None,
        axis: str = "steps",
        references: Mapping[str, tuple[float, float]] | None = None,
    ) -> None:
        if not found.runs:
            raise UsageError(" ".join(["There are no runs to report on.", *found.unreadable[:3]]))
        if metric and not any(metric in run.metrics for run in found.runs):
            raise UsageError(f"No run has logged {metric}. A run's metrics.jsonl has the names.")
        self.axis, self.notes = axis, list(found.unreadable)
        self.tasks = [
            Task(name, groups, metric or _default_metric(groups), offline)
            for name, offline, groups in self._grouped(found.runs)
        ]
        self.groups = [group for task in self.tasks for group in task.groups]
        self.runs = [run for group in self.groups for run in group.runs]
        self.references = references or {}
        names = [task.name for task in self.tasks]
        for name in self.references.keys() - names:
            raise UsageError(f"--reference: no run is on {name}. {suggest(name, names)}")
        if self.references and len(names) == 1:
            self.notes.append("--reference has no effect, since it scales returns across envs.")
        self._add_notes()

    def _grouped(self, runs: list[Run]) -> list[tuple[str, bool, list[Group]]]:
        nested = defaultdict[_Key, dict[_Key, Group]](dict)
        tasks = {}
        labels.fill_later_keys(runs)
        for run in sorted(runs, key=lambda run: run.created):
            task, method = labels.split(run)
            tasks[key := frozenset(task.items())] = task
            group = nested[key].setdefault(frozenset(method.items()), Group("", method, []))
            group.runs.append(run)
        names = dict(zip(tasks, labels.task_names(list(tasks.values())), strict=True))
        members = [(names[key], group) for key, each in nested.items() for group in each.values()]
        methods = [
            labels.Method(task, group.settings, set().union(*map(labels.typed_keys, group.runs)))
            for task, group in members
        ]
        for (_, group), both in zip(members, labels.name(methods), strict=True):
            group.label, group.method = both
            group.runs = _one_for_each_seed(group.runs)
        grouped = []
        for key, groups in nested.items():
            ranked = sorted(groups.values(), key=_rank)
            grouped.append((names[key], "dataset" in tasks[key], ranked))
        if repeats := len(runs) - sum(len(g.runs) for *_, groups in grouped for g in groups):
            self.notes.append(
                f"Left out: {count(repeats, 'run')} with the settings and the seed of another. "
                "Each seed counts once, by its newest finished run."
            )
        return sorted(grouped, key=lambda entry: entry[0])

    def _add_notes(self) -> None:
        if unfinished := [run for group in self.groups for run in group.unfinished]:
            self.notes.append(
                f"Left out of the means: {count(len(unfinished), 'unfinished run')} "
                f"({tally(unfinished)}). Leaving out runs that diverged flatters a method."
            )
        finished = [run for group in self.groups for run in group.finished]
        if failed := [run.where for run in finished if run.last_test_failed]:
            self.notes.append(
                f"Left out of the final and best returns: {count(len(failed), 'run')} whose last "
                f"test is not finite ({', '.join(failed[:3])}). That flatters a method."
            )
        if at_goal := sum(group.stopped_at_goal for group in self.groups):
            self.notes.append(
                f"* trainer.stop_return ended {count(at_goal, 'run')} at the first test that was "
                "high enough, so luck inflates the final return too. `evaluate` scores it afresh."
            )
        if untested := sum(not (TEST in run.metrics or run.last_test_failed) for run in finished):
            self.notes.append(
                f"There is no final or best return for {count(untested, 'run')} without tests."
            )
        if any(len({run.steps for run in group.finished}) > 1 for group in self.groups):
            self.notes.append(
                "Some seeds stopped earlier than others. Each final return is from the run's own "
                "last test."
            )
        seeds = {len(group.tests) for group in self.groups}
        if 1 in seeds:
            self.notes.append("A single seed has no interval.")
        if seeds & set(range(2, _FEW_SEEDS)):
            self.notes.append(
                f"With fewer than {_FEW_SEEDS} seeds, an interval relies on their returns being "
                "about normal. It is too narrow for a method that now and then fails outright."
            )


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def tally(runs: list[Run]) -> str:
    statuses = Counter(run.status for run in runs)
    return ", ".join(f"{number} {status}" for status, number in sorted(statuses.items()))


def _one_for_each_seed(runs: list[Run]) -> list[Run]:
    """A run that was repeated or copied is no new evidence. The order fixes the resampling."""
    by_seed = {
        run.settings.get("seed", ""): run
        for run in sorted(runs, key=lambda run: (run.status == "finished", run.created))
    }
    return [by_seed[seed] for seed in sorted(by_seed, key=lambda seed: (len(seed), seed))]


def _rank(group: Group) -> tuple[float, str]:
    return -group.final.value if group.final else np.inf, group.label


def _default_metric(groups: list[Group]) -> str:
    return TEST if any(TEST in run.metrics for group in groups for run in group.runs) else TRAIN
