"""The user's own names for methods, envs, evaluations and the metric, and their order."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from runner.core.errors import UsageError, suggest
from runner.report.evaluated import Scores
from runner.report.grouping import Group, Report


def rename(report: Report, words: Sequence[str]) -> None:
    """Apply each OLD=NEW, and put what the words name first, in their order. OLD alone orders."""
    evaluations = Scores(report).names
    known = {name for task in report.tasks for name in (task.name, task.short_name)}
    known |= {name for group in report.groups for name in _names(group)}
    known |= {report.metric, *(task.metric for task in report.tasks)}
    names = report.labels = dict(_parsed(word, known.union(evaluations)) for word in words)
    order = {name: place for place, name in enumerate(names)}

    def given(*candidates: str) -> str:
        return next((name for name in candidates if name in names), "")

    report.tasks.sort(key=lambda task: order.get(given(task.name, task.short_name), math.inf))
    # A method keeps one name across envs, though its label may differ from one to the next.
    across = {g.method: names[old] for g in report.groups if (old := given(*_names(g)[::-1]))}
    references: dict[str, tuple[float, float]] = {}
    for task in report.tasks:
        task.y_title = names.get(task.metric, task.y_title)
        reference = report.references.get(task.name)
        if old := given(task.name, task.short_name):
            task.name = task.short_name = names[old]
        references |= {task.name: reference} if reference else {}
        task.groups.sort(key=lambda group: order.get(given(*_names(group)), math.inf))
        for group in task.groups:
            if old := given(*_names(group)):
                group.label = group.exact_label = names[old]
            group.method = across.get(group.method, group.method)
        _check_distinct(group.label for group in task.groups)
        _check_distinct(group.method for group in task.groups)
    report.references = references
    _check_distinct(task.name for task in report.tasks)
    _check_distinct(task.short_name for task in report.tasks)
    _check_distinct(names.get(name, name) for name in evaluations)


def _names(group: Group) -> tuple[str, ...]:
    return group.label, group.exact_label, group.method


def _parsed(word: str, known: set[str]) -> tuple[str, str]:
    """Either name may have a = in it, so the old one is the longest that the word starts with."""
    matches = [name for name in known if name and f"{word}=".startswith(f"{name}=")]
    if not matches:
        hint = suggest(word.rpartition("=")[0] or word, known)
        raise UsageError(f"--label {word}: write OLD=NEW, with OLD as the table has it. {hint}")
    old = max(matches, key=len)
    return old, " ".join(word[len(old) + 1 :].split()) or old


def _check_distinct(names: Iterable[str]) -> None:
    for name, times in Counter(names).items():
        if times > 1:
            raise UsageError(f"--label: {times} different things would be called {name}.")
