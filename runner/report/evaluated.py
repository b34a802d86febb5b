"""The scores that `evaluate` has kept, as a row for each method and each env it played in."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from runner.config.games import OF_TEST_GAMES
from runner.core.errors import UsageError, suggest
from runner.report import labels, notes, statistics
from runner.report.grouping import Group, Report, Task, some_of
from runner.report.logged_run import TEST, LoggedRun
from runner.report.statistics import Estimate
from runner.runs.evaluations import Evaluation
from runner.tracking.base import flat_settings

_AS_TRAINED = "the training env"
_OF_EPISODES = ("env", "wrapper", "trainer.test_max_steps", "trainer.reward_metric")
_OF_ONE_ENV = ("env.kwargs", "env.max_episode_steps")


class _Difference(NamedTuple):
    words: str
    settings: tuple[tuple[str, str], ...]  # in full, since two keys may have one short name


@dataclass
class ScoreRow:
    """The seeds of one method, all evaluated with the same settings."""

    task: Task
    group: Group
    on: str  # how those settings differ from the training env's
    scores: list[Evaluation]  # one for each seed that counts
    left_out: list[tuple[LoggedRun, str]]  # the other seeds, each with a word for the reason

    @property
    def metrics(self) -> list[str]:
        """The return, the success rate and the infos' numbers, where a seed has them."""
        names = {name: None for each in self.scores for name in each.metrics}
        return [TEST, *(n for n in names if n.startswith(("test/success_rate", "test/info/")))]

    def values(self, metric: str) -> list[float]:
        """Return the mean of each seed that has this metric."""
        return [each.metrics[metric] for each in self.scores if metric in each.metrics]

    def mean(self, metric: str) -> Estimate | None:
        """Return the mean over seeds."""
        return statistics.mean(values) if (values := self.values(metric)) else None


class Scores:
    """The rows of a report's evaluations. With `only`, those whose names have all its words."""

    def __init__(self, report: Report, only: str = "") -> None:
        self._report, self._lacking = report, defaultdict[str, list[LoggedRun]](list)
        self.labels = report.labels
        self.rows: list[ScoreRow] = []
        self._matches = 0
        found = [_rows(task) for task in report.tasks]
        self.names = sorted({row.on for rows in found for row in rows})
        scored = {name for run in report.runs for each in run.evaluations for name in each.metrics}
        self.metric = report.metric if report.metric in scored else TEST  # a loss is no score
        order = {name: place for place, name in enumerate(report.labels)}
        for task, rows in zip(report.tasks, found, strict=True):
            wanted = [row for row in rows if set(only.split()) <= set(row.on.split())]
            self._matches += len(wanted)
            if not wanted:
                self._lacking["Not evaluated"] += [r for g in task.groups for r in g.finished]
            for row in sorted(wanted, key=lambda row: order.get(row.on, math.inf)):
                self._add(row)

    def _add(self, row: ScoreRow) -> None:
        for run, why in row.left_out:
            start = {
                "not evaluated": f"Not evaluated on {row.on}",
                "outdated": f"Evaluate again on {row.on}, since the best agent has changed",
                "not finite": f"Left out, for a score on {row.on} that is not finite",
            }.get(why, f"Left out of the means, as {why}")
            self._lacking[start].append(run)
        if row.scores:
            self.rows.append(row)

    def check(self, metric: str | None) -> None:
        """Refuse to stand in for the table of tests if there is no row, or none has this metric."""
        if not self.names:
            raise UsageError("No run has been evaluated. Run `evaluate` on the runs or the sweep.")
        if not self._matches:
            raise UsageError(f"--evaluations: none is on that. There are: {'; '.join(self.names)}.")
        if not self.rows:
            raise UsageError(" ".join(["No evaluation counts.", *self.notes()]))
        if metric and not any(row.values(metric) for row in self.rows):
            known = (name for row in self.rows for name in row.metrics)
            raise UsageError(f"No evaluation has {metric}. {suggest(metric, known)}")

    def notes(self) -> list[str]:
        """Return a sentence for each thing that was left out, or that biases a mean."""
        said = [
            f"{start}: {some_of(list({run.where: run for run in runs}.values()))}."
            for start, runs in self._lacking.items()
            if runs
        ]
        for row in self.rows:
            said += [caveat for each in row.scores for caveat in each.caveats]
            if len(row.values(self.metric)) < len(row.scores):
                said.append(f"Some evaluations on {row.on} have no {self.metric}.")
            if row.on == row.task.tested_on:
                said.append(f"The tests on {row.on} chose these agents, so it is not held out.")
            chosen = (run.trial for run in row.group.runs if run.trial and run.trial.best)
            said += [
                f"The study's best trial is {trial.number}: {row.group.label}. To choose another "
                "by these scores would be to tune on them."
                for trial in chosen
            ]
        seeds = notes.on_seeds(len(row.values(self.metric)) for row in self.rows)
        return list(dict.fromkeys([*self._report.omissions, *said, *seeds]))


def _difference(run: LoggedRun, evaluation: Evaluation) -> _Difference:
    """Return every setting in which an evaluation differs from the run's training."""
    played, trained = _material(flat_settings(evaluation.settings)), _material(run.settings)
    of_tests = labels.wrappers_with("test_only", run.settings)
    trained = {key: v for key, v in trained.items() if not labels.under(key, of_tests)}
    name = played.pop("env.id", "")
    if name == trained.pop("env.id", ""):
        name = ""
    else:  # another env has none of this one's arguments
        trained = {key: v for key, v in trained.items() if not labels.under(key, _OF_ONE_ENV)}
    changed = {k: played.get(k, "default") for k in labels.differing([played, trained])}
    keys = sorted(changed)
    words = labels.describe(name, changed, keys) or _AS_TRAINED
    return _Difference(words, tuple((key, played.get(key, "")) for key in keys))


def _material(settings: labels.Settings) -> labels.Settings:
    """Return the settings that decide what a test's episode is."""
    unused = labels.wrappers_with("train_only", settings)
    return {
        key: value
        for key, value in settings.items()
        if labels.under(key, (*_OF_EPISODES, *OF_TEST_GAMES))
        and not labels.under(key, ["env.restore", "env.curriculum", *unused])
        and labels.is_set(key, value)
        and not labels.is_flag(key)
    }


def _rows(task: Task) -> list[ScoreRow]:
    """Return a row for each method and each setting that any run of the task was evaluated with."""
    current = defaultdict[tuple[int, _Difference], list[Evaluation]](list)
    outdated = set()
    for run in (run for group in task.groups for run in group.runs):
        for each in run.evaluations:
            current[id(run), _difference(run, each)].append(each)
        outdated |= {(id(run), _difference(run, each)) for each in run.outdated}
    rows = []
    for on in sorted({on for _, on in [*current, *outdated]}):
        for group in task.groups:
            rows.append(row := ScoreRow(task, group, on.words, [], []))
            for run in group.runs:
                # A quick look, as for a video, must not displace a thorough evaluation.
                own = sorted(current[id(run), on], key=lambda e: (len(e.returns), e.created))
                if run.outcome != "finished":
                    row.left_out.append((run, run.outcome))
                elif not own:
                    why = "outdated" if (id(run), on) in outdated else "not evaluated"
                    row.left_out.append((run, why))
                elif not math.isfinite(own[-1].metrics[TEST]):
                    row.left_out.append((run, "not finite"))
                else:
                    row.scores.append(own[-1])
    return rows
