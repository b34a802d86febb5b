"""Filters and sorts a list of runs, by its columns and by any setting."""

import contextlib
import functools
import math
import operator
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Self, get_args

import yaml

from runner.core.errors import UsageError, suggest
from runner.runs.listing import ABSENT, ListedRun
from runner.runs.result import Status

COLUMNS = ("date", "env", "policy", "status", "steps", "score", "metric", "mode", "folder")
CONDITION = re.compile(r"\+*([^\s=<>!]+)\s*(!=|<=|>=|=|<|>)\s*(.*)", re.DOTALL)
_STATUSES = (*get_args(Status), "pruned")
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_SECONDS = {"m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_NAMED = ("wrapper", "reward", "callbacks", "tracker")
_OF_TESTS = ("env.kwargs.", "env.max_episode_steps", "test_env.", "trainer.reward_metric")


def value_of(run: ListedRun, key: str, default: Any = None) -> Any:
    """Return a column or a setting.

    A section stands for its class, for the names of its wrappers, or else for its settings.
    """
    if key in COLUMNS:
        return getattr(run, key)
    if key in run.settings and key not in _NAMED:
        return run.settings[key]
    start = f"{key}."
    inside = {k.removeprefix(start): v for k, v in run.settings.items() if k.startswith(start)}
    if key in _NAMED:
        return list(dict.fromkeys(name.partition(".")[0] for name in inside))
    return inside.get("_target_", inside or default)


@dataclass
class Condition:
    """A filter, such as policy=ppo,dqn or steps>=1e5."""

    key: str
    relation: str
    text: str

    @classmethod
    def parse(cls, word: str) -> Self:
        """Return the condition that a word of the command line spells."""
        if not (found := CONDITION.fullmatch(word)) or found[3][:1] in ("", *"=<>"):
            raise UsageError(
                f"{word} is no filter. Write KEY=VALUE, or use one of != < <= > >= in quotes."
            )
        condition = cls(*found.groups())
        if condition.key == "date":
            _period(condition.text)
        elif condition.relation in _ORDERS and not _is_number(_plain(condition.text)):
            raise UsageError(f"{word}: {condition.relation} needs a number.")
        elif condition.key == "status" and "*" not in condition.text:
            for name in sorted(set(condition.text.split(",")) - set(_STATUSES)):
                raise UsageError(f"There is no status {name}. {suggest(name, _STATUSES)}")
        return condition

    def holds(self, run: ListedRun) -> bool:
        """Return whether the run passes."""
        value, relation = value_of(run, self.key), self.relation
        if self.key == "date":
            start, end = _period(self.text)
            side = -1 if value < start else int(value >= end)
            if relation in _ORDERS:
                return bool(_ORDERS[relation](side, 0))
            return (side == 0) == (relation == "=")
        if relation in _ORDERS:
            return _is_number(value) and bool(_ORDERS[relation](value, _plain(self.text)))
        return any(_matches(value, each) for each in _choices(self.text)) == (relation == "=")


def since(text: str) -> float:
    """Return the time that a date, or an age such as 7d, stands for."""
    if age := re.fullmatch(r"(\d+(?:\.\d+)?)([mhdw])", text):
        return time.time() - float(age[1]) * _SECONDS[age[2]]
    try:
        return _period(text)[0]
    except UsageError:
        raise UsageError(
            f"--since {text}: give an age such as 30m, 12h, 7d or 2w, or a date such as 2026-03-31."
        ) from None


@functools.cache
def _period(text: str) -> tuple[float, float]:
    """Return the start and the end of the local day, minute or second that the text names."""
    try:
        start = datetime.fromisoformat(text)
        clock = re.search(r"[T ]\d\d:?\d\d(:?\d\d)?", text)
        length = timedelta(seconds=1 if clock[1] else 60) if clock else timedelta(days=1)
        return start.timestamp(), (start + length).timestamp()
    except (ValueError, OverflowError):
        raise UsageError(
            f"{text} is no date. Write 2026-03-31 or '2026-03-31 18:00'. For an age: --since 7d"
        ) from None


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and value == value


@functools.cache
def _choices(text: str) -> list[str]:
    """Return the text, and its parts between the commas that are outside brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "[{") - (character in "]}")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return [text, *(part.strip() for part in parts)]


@functools.cache
def _plain(text: str) -> Any:
    """Return the value that the text would be in an override."""
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    if text.startswith("[") and text.endswith("]"):
        return [_plain(part) for part in _choices(text[1:-1])[1:] if part]
    if text.lower() in ("null", "true", "false", "{}") or text[:1] in ("'", '"'):
        with contextlib.suppress(yaml.YAMLError):
            return yaml.safe_load(text.lower() if text.isalpha() else text)
    return text


def _matches(value: Any, text: str) -> bool:
    if "*" in text and value is not None:
        pattern = ".*".join(map(re.escape, text.split("*")))
        return bool(re.fullmatch(pattern, str(value), re.DOTALL))
    return value == _plain(text) or (value is not None and str(value) == text)


def prepare_keys(runs: Sequence[ListedRun], keys: Iterable[str]) -> list[str]:
    """Refuse a key that no run has, and give older runs its default. Return any warnings."""
    warnings = []
    for key in keys:
        if not (lacking := [run for run in runs if value_of(run, key, ABSENT) is ABSENT]):
            continue
        if default := _default_outside_classes(key):
            for run in lacking:
                run.settings |= default
            continue
        if len(lacking) == len(runs):
            raise UsageError(_unknown(key, runs))
        # A class's default cannot be read without importing torch.
        target = f"{key.rpartition('.')[0]}._target_"
        classes = {run.settings.get(target) for run in runs if key in run.settings} - {None}
        if older := [run for run in lacking if run.settings.get(target) in classes]:
            warnings.append(f"{key} counts as null in {_count(older)} saved without it.")
    return warnings


def _default_outside_classes(key: str) -> dict[str, Any]:
    if key.rpartition(".")[0] not in ("", "env", "engine"):
        return {}
    from runner.config.later_keys import python_defaults  # it imports Hydra, which is slow

    return python_defaults([key])


def _unknown(key: str, runs: Sequence[ListedRun]) -> str:
    known = {*COLUMNS, *(name for run in runs for name in run.settings)}
    same_name = sorted(name for name in known if name.endswith(f".{key}"))
    hint = f"Did you mean {' or '.join(same_name)}?" if same_name else suggest(key, known)
    return f"No run has the setting {key}. {hint}"


def _count(runs: Sequence[ListedRun]) -> str:
    return f"{len(runs):,} run{'s' * (len(runs) != 1)}"


def select(
    runs: Sequence[ListedRun], conditions: Sequence[Condition]
) -> tuple[list[ListedRun], list[str]]:
    """Return the runs that pass every condition, and warnings about those that none can judge."""
    failed = [[each for each in conditions if not each.holds(run)] for run in runs]
    warnings = []
    for each in (each for each in conditions if each.relation in _ORDERS):
        only_this = (run for run, reasons in zip(runs, failed, strict=True) if reasons == [each])
        if odd := [run for run in only_this if isinstance(value_of(run, each.key), str | list)]:
            example = value_of(odd[0], each.key)
            warnings.append(f"Left out: {_count(odd)} whose {each.key} is no number, as {example}.")
    return [run for run, reasons in zip(runs, failed, strict=True) if not reasons], warnings


def sort(runs: Sequence[ListedRun], keys: Sequence[str], *, reverse: bool) -> list[ListedRun]:
    """Return the runs in order: the newest, the best score, or else the least first.

    Runs without a value come last, and ties go by date.
    """
    ordered = sorted(runs, key=lambda run: -run.date)
    for key in reversed(keys):
        lacking = [run for run in ordered if value_of(run, key) is None]
        ordered = [run for run in ordered if value_of(run, key) is not None]
        ordered.sort(key=functools.partial(_rank, key), reverse=reverse)
        if key == "score":
            ordered.sort(key=_scale)
        ordered += lacking
    return ordered


def _rank(key: str, run: ListedRun) -> tuple[Any, ...]:
    value = value_of(run, key)
    if key == "date" or (key == "score" and run.mode == "max"):
        return (-value,)
    if _is_number(value):
        return (value, [])
    # Numbers in a text count as numbers, so that job 2 precedes job 10, and [64] precedes [256].
    parts = re.split(r"([0-9]+)", str(value))
    return (math.inf, [int(part) if place % 2 else part for place, part in enumerate(parts)])


def _scale(run: ListedRun) -> tuple[str, str, str]:
    """Return what two scores must share to be ranked: the test env's id, metric and mode."""
    return str(run.settings.get("test_env.id") or run.env), run.metric, run.mode


def unlike_scores(runs: Sequence[ListedRun]) -> list[str]:
    """Return a warning for each way in which these runs' scores measure different things."""
    groups = defaultdict(list)
    for run in runs:
        if run.score is not None:
            groups[_scale(run)].append(run)
    warnings = []
    if len(groups) > 1:
        parts = zip(("env", "metric", "mode"), zip(*groups, strict=True), strict=True)
        *others, last = (name for name, values in parts if len(set(values)) > 1)
        names = f"{', '.join(others)} and {last}" if others else last
        warnings.append(
            f"These scores differ in {names}. They form {len(groups)} groups, which cannot be "
            "ranked against each other. A filter can choose one."
        )
    for (env, *_), group in groups.items():
        tests = list(map(_test_settings, group))
        keys = sorted({key for each in tests for key in each})
        if differing := [key for key in keys if len({repr(each.get(key)) for each in tests}) > 1]:
            warnings.append(f"The runs on {env} were tested with different {', '.join(differing)}.")
    return list(dict.fromkeys(warnings))


def _test_settings(run: ListedRun) -> dict[str, Any]:
    settings = run.settings
    return {
        key: value
        for key, value in settings.items()
        if key.startswith(_OF_TESTS) and f"test_{key}" not in settings and value != {}
    }
