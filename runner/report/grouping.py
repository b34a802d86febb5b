"""Runs, grouped by task and method. Every kind of output is drawn from this."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from runner.core.errors import UsageError, suggest
from runner.core.goal import HIGHER_IS_BETTER, suggest_metric
from runner.core.spaces import Array
from runner.report import labels, statistics
from runner.report.logged_run import TEST, TRAIN, LoggedRun
from runner.report.sources import Found
from runner.report.statistics import Estimate

_Key = frozenset[tuple[str, str]]


@dataclass
class Group:
    """The seeds of one method on one task. Only finished runs enter its statistics."""

    label: str
    settings: labels.Settings
    runs: list[LoggedRun]
    method: str = ""  # its name across envs, where the label has only what differs on this one
    exact_label: str = ""  # with every digit of its numbers

    @property
    def finished(self) -> list[LoggedRun]:
        return [run for run in self.runs if run.status == "finished"]

    @property
    def unfinished(self) -> list[LoggedRun]:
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

    def finals(self, metric: str) -> Array:
        """Return the last value of each finished run that has one."""
        return _known(run.final(metric) for run in self.finished)

    def final(self, metric: str) -> Estimate | None:
        """Return the mean over seeds of the metric's last value."""
        return statistics.mean(values) if len(values := self.finals(metric)) else None

    def best(self, metric: str) -> Estimate | None:
        """Return the mean over seeds of the metric's value at the best checkpoint."""
        values = _known(run.best(metric) for run in self.finished)
        return statistics.mean(values) if len(values) else None


@dataclass
class Task:
    """An env with its settings, its test envs, and its dataset if the training was offline."""

    name: str
    short_name: str  # without the test envs, unless nothing else tells it from another task
    tested_on: str  # how the test envs differ, if they do
    groups: list[Group]  # the best first, unless the user has ordered them
    metric: str  # of the curves
    y_title: str
    offline: bool

    def x_title(self, axis: str) -> str:
        """Return the title of the x axis."""
        steps = "gradient steps" if self.offline else "env steps"
        return steps if axis == "steps" else "seconds of training"

    def minimises(self, metric: str) -> bool:
        """Return whether the runs that this metric judged all took its lowest for the best."""
        runs = (run for group in self.groups for run in group.runs)
        votes = {
            run.minimises and run.best_metric == metric
            for run in runs
            if run.best_metric == metric or metric in HIGHER_IS_BETTER
        }
        return votes == {True}

    def rank(self, metric: str) -> None:
        """Put the best group first. If nothing says which way is better, go by the return."""
        chosen_by = {run.best_metric for group in self.groups for run in group.runs}
        metric = metric if metric in {*HIGHER_IS_BETTER, *chosen_by} else TEST
        sign = 1 if self.minimises(metric) else -1

        def place(group: Group) -> tuple[float, str]:
            values = group.finals(metric)
            return sign * values.mean() if len(values) else np.inf, group.label

        self.groups.sort(key=place)


class Report:
    """Runs, grouped by task and method.

    Without a `metric`, it is the one that chose every run's best checkpoint, or else the return.
    `references` has, by env, the returns that count as 0 and as 1 across envs.
    """

    def __init__(
        self,
        found: Found,
        metric: str | None = None,
        axis: str = "steps",
        references: Mapping[str, tuple[float, float]] | None = None,
    ) -> None:
        if not found.runs:
            raise UsageError(" ".join(["There are no runs to report on.", *found.unreadable[:3]]))
        if metric:
            _check_metric(metric, found.runs)
        elif len(goals := {run.best_metric for run in found.runs}) == 1 and TEST not in goals:
            metric = goals.pop() if any(r.best_metric in r.metrics for r in found.runs) else None
        self.metric, self.axis = metric or TEST, axis
        self.omissions = list(found.unreadable)  # sentences about what is in no table at all
        self.labels: dict[str, str] = {}  # the user's own names, in the user's order
        self.tasks = sorted(self._grouped(found.runs, metric), key=lambda task: task.name)
        self.references = dict(references or {})
        names = [task.name for task in self.tasks]
        for name in self.references.keys() - names:
            raise UsageError(f"--reference: no run is on {name}. {suggest(name, names)}")

    @property
    def groups(self) -> list[Group]:
        return [group for task in self.tasks for group in task.groups]

    @property
    def runs(self) -> list[LoggedRun]:
        return [run for group in self.groups for run in group.runs]

    def _grouped(self, runs: list[LoggedRun], metric: str | None) -> list[Task]:
        nested = defaultdict[_Key, dict[_Key, Group]](dict)
        settings = {}
        labels.fill_later_keys(runs)
        for run in sorted(runs, key=lambda run: run.created):
            task, method = labels.split(run)
            settings[key := frozenset(task.items())] = task
            group = nested[key].setdefault(frozenset(method.items()), Group("", method, []))
            group.runs.append(run)
        names, tasks = labels.task_names(list(settings.values())), []
        for (key, own), trained_on in zip(settings.items(), names, strict=True):
            groups, tested_on = list(nested[key].values()), labels.tested_on(own)
            name = f"{trained_on} (tested on {tested_on})" if tested_on else trained_on
            short = trained_on if names.count(trained_on) == 1 else name
            drawn = metric or _default_metric(groups)
            tasks.append(
                Task(name, short, tested_on, groups, drawn, _in_words(drawn), "dataset" in own)
            )
        members = [(task.name, group) for task in tasks for group in task.groups]
        methods = [
            labels.Method(task, group.settings, set().union(*map(labels.typed_keys, group.runs)))
            for task, group in members
        ]
        for (_, group), both in zip(members, labels.name(methods), strict=True):
            group.exact_label, group.method = both
            group.runs = _one_for_each_seed(group.runs)
        for each in tasks:
            short_labels = labels.rounded([group.exact_label for group in each.groups])
            for group, label in zip(each.groups, short_labels, strict=True):
                group.label = label
            each.rank(self.metric)
        if repeats := len(runs) - sum(len(group.runs) for _, group in members):
            self.omissions.append(
                f"Left out: {count(repeats, 'run')} with the settings and the seed of another. "
                "Each seed counts once, by its newest finished run."
            )
        return tasks


def count(number: int, noun: str) -> str:
    """Return the number with its noun, in the plural if need be."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def tally(words: Iterable[str]) -> str:
    """Return how often each word occurs, as in "2 failed, 1 interrupted"."""
    return ", ".join(f"{number} {word}" for word, number in sorted(Counter(words).items()))


def some_of(runs: Sequence[LoggedRun], most: int = 10) -> str:
    """Return where the runs are, up to `most` of them."""
    more = f" and {len(runs) - most:,} more" if len(runs) > most else ""
    return ", ".join(run.where for run in runs[:most]) + more


def _in_words(metric: str) -> str:
    """Return "test profit" for test/info/profit. A loss or the like keeps its name."""
    kind, _, name = metric.partition("/")
    name = "success rate" if name == "success_rate" else name.removeprefix("info/")
    return {"test": f"test {name}", "train": f"training {name}"}.get(kind, metric)


def _known(values: Iterable[float | None]) -> Array:
    return np.array([value for value in values if value is not None], float)


def _check_metric(metric: str, runs: list[LoggedRun]) -> None:
    kept = (each for run in runs for each in run.evaluations + run.outdated)
    scored = {name for each in kept for name in each.metrics}
    if metric not in scored and not any(metric in run.metrics for run in runs):
        known = scored.union(*(run.logged for run in runs)) - {metric}
        raise UsageError(f"No run has logged {metric}. {suggest_metric(metric, known)}")


def _one_for_each_seed(runs: list[LoggedRun]) -> list[LoggedRun]:
    """A run that was repeated or copied is no new evidence. The order fixes the resampling."""

    def worth(run: LoggedRun) -> tuple[bool, bool, bool, float]:
        chosen = run.trial is not None and run.trial.best
        return run.status == "finished", not run.was_pruned, chosen, run.created

    by_seed = {run.settings.get("seed", ""): run for run in sorted(runs, key=worth)}
    return [by_seed[seed] for seed in sorted(by_seed, key=lambda seed: (len(seed), seed))]


def _default_metric(groups: list[Group]) -> str:
    return TEST if any(TEST in run.metrics for group in groups for run in group.runs) else TRAIN
