"""Which runs are seeds of one method on one task, and what to call each."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import PurePath
from typing import NamedTuple

from runner.config.games import OF_TEST_GAMES
from runner.config.later_keys import python_defaults
from runner.config.overrides import key_of
from runner.report.logged_run import LoggedRun
from runner.tracking.base import flat_settings

Settings = dict[str, str]

# These change at most the rounding, or what is written down.
_IMMATERIAL = (
    *("seed", "device", "engine", "tracker", "env.restore", "collector.num_workers"),
    *("trainer.keep_checkpoints", "trainer.step_per_log"),
)
_OF_TASK = ("env.id", "env.kwargs", "env.max_episode_steps", "trainer.reward_metric")
_TESTS = "test_env"
_SECTIONS = ("policy.", "trainer.", "collector.", "wrapper.", "reward.", "env.kwargs.", "env.")
_PRUNER = "callbacks.pruner"  # a study gives it to the first seed of a trial, and not to the rest
_LONG_NUMBER = re.compile(r"(?<![\w.])\d{1,3}\.\d{11,}(e-\d+)?(?![\w.])")
_MOST_IN_LABEL = 3  # settings that the user did not type


def under(key: str, sections: Iterable[str]) -> bool:
    """Return whether the key is one of these, or lies in one of them."""
    return any(key == section or key.startswith(f"{section}.") for section in sections)


def is_flag(key: str) -> bool:
    """Return whether the key is a wrapper's train_only or test_only."""
    return bool(re.fullmatch(r"wrapper\.[^.]+\.(train|test)_only", key))


def wrappers_with(flag: str, settings: Settings) -> list[str]:
    """Return the sections of the wrappers whose train_only or test_only is true."""
    marked = (key.rpartition(".") for key in settings if is_flag(key) and settings[key] == "true")
    return [section for section, _, name in marked if name == flag]


def fill_later_keys(runs: Sequence[LoggedRun]) -> None:
    """Give older runs the keys that newer ones have, with the values that they ran with."""

    def owner(run: LoggedRun, key: str) -> str | None:
        return run.settings.get(f"{key.rpartition('.')[0]}._target_")

    seen = {(key, owner(run, key)) for run in runs for key in run.settings}
    for run in runs:
        absent = (key for key, of in seen if key not in run.settings and of == owner(run, key))
        later = python_defaults(key for key in absent if not under(key, (*_IMMATERIAL, _TESTS)))
        run.settings |= flat_settings(later)


def split(run: LoggedRun) -> tuple[Settings, Settings]:
    """Return the settings of the run's task, and those of its method."""
    task = {"env.id": ""}  # offline training needs no env
    # A class may serve several files in conf/policy/, so the file's name is the better one.
    policy, named, _ = run.name.partition(" on ")
    method = {"policy": policy if named else run.settings.get("policy._target_", "policy")}
    method["preset"] = "yes" if run.preset else "no"
    settings = run.settings
    of_tests = wrappers_with("test_only", settings)  # they are part of the test envs
    ignored = [*_IMMATERIAL, _TESTS, *of_tests]
    if settings.get(f"{_PRUNER}._target_", "").startswith("runner.config.sweeps."):
        ignored.append(_PRUNER)
    ignored += [key for key in settings if is_flag(key) and key.endswith(".test_only")]
    keys = [key for key in settings if not under(key, ignored)]
    for group in ("wrapper", "reward", "callbacks"):
        names = (key.split(".")[1] for key in keys if key.startswith(f"{group}."))
        method[group] = f"[{','.join(sorted(set(names)))}]"
    # Data is the task of an offline run. To an online run it is a help, and so part of the method.
    is_offline = "trainer.step_per_collect" not in settings
    of_task = [*_OF_TASK, *OF_TEST_GAMES, *["dataset", "columns"] * is_offline]
    for key in keys:
        if is_set(key, settings[key]):
            (task if under(key, of_task) else method)[key] = settings[key]
    for key, value in settings.items():
        if under(key, of_tests) and not is_flag(key):
            task[f"{_TESTS}.{key}"] = value
    return task | _test_env(settings), method


def is_set(key: str, value: str) -> bool:
    """Return whether a setting says anything. An env's argument may default to other than null."""
    return value not in ("null", "{}") or key.startswith("env.kwargs.")


def _test_env(settings: Settings) -> Settings:
    """Return those of the `test_env` settings that make the test envs differ from `env`."""
    own = {key: value for key, value in settings.items() if key.startswith(f"{_TESTS}.")}
    if own.get(f"{_TESTS}.id", "null") in ("null", settings["env.id"]):
        own.pop(f"{_TESTS}.id", None)
    return {
        key: value
        for key, value in own.items()
        if value != settings.get(of_env := key.removeprefix("test_"))
        and (is_set(of_env, value) or (of_env in settings and of_env != "env.kwargs"))
    }


def tested_on(task: Settings) -> str:
    """Return in words how a task's test envs differ from its training envs, if they do."""
    own = {key.removeprefix("test_"): v for key, v in task.items() if under(key, [_TESTS])}
    own = {key.replace("env.wrapper.", "wrapper.", 1): value for key, value in own.items()}
    return describe(own.pop("env.id", ""), own, sorted(own))


def typed_keys(run: LoggedRun) -> set[str]:
    """Return the keys on the run's command line."""
    return set(map(key_of, run.overrides))


def differing(all_settings: Collection[Settings]) -> list[str]:
    """Return the keys whose values are not the same in all of the settings."""
    keys = dict.fromkeys(key for settings in all_settings for key in settings)
    return [key for key in keys if len({settings.get(key) for settings in all_settings}) > 1]


def task_names(tasks: Sequence[Settings]) -> list[str]:
    """Return the training env's id, and whatever sets it apart from others with that id."""
    names = []
    tasks = [{k: v for k, v in task.items() if not under(k, [_TESTS])} for task in tasks]
    for task in tasks:
        keys = differing([other for other in tasks if other["env.id"] == task["env.id"]])
        shown = {key: task[key] for key in task if key in keys or key == "dataset"}
        if "dataset" in shown:
            paths = {other["dataset"] for other in tasks if "dataset" in other}
            if len({PurePath(path).name for path in paths}) == len(paths):
                shown["dataset"] = PurePath(shown["dataset"]).name
        names.append(describe(task["env.id"], shown, shown))
    return names


class Method(NamedTuple):
    """A policy with its settings on one task."""

    task: str
    settings: Settings
    typed: set[str]  # the keys on its runs' command lines


def name(methods: Sequence[Method]) -> list[tuple[str, str]]:
    """Return each method's label on its task, and the name that matches it across tasks."""
    shown, on_task = label_keys(methods), defaultdict(list)
    for method in methods:
        on_task[method.task].append(method.settings)
    across: dict[int, str] = {}
    for policy, keys in shown.items():
        own = [n for n, method in enumerate(methods) if method.settings["policy"] == policy]
        rivals = ([each for each in task if each["policy"] == policy] for task in on_task.values())
        telling = {key for task in rivals for key in differing(task)}
        keys = [key for key in keys if key in telling]
        across |= {n: describe(policy, methods[n].settings, keys) for n in own}
        # With a preset for each env, a policy's defaults are one method under several values.
        plain = [n for n in own if methods[n].typed.isdisjoint(keys)]
        one_each = len({methods[n].task for n in plain}) == len(plain)
        if one_each and len({across[n] for n in plain}) > 1:
            across |= dict.fromkeys(plain, describe(policy, {}, ()))
    labels = []
    for task, settings, _ in methods:
        policy, others = settings["policy"], on_task[task]
        own_keys = differing([each for each in others if each["policy"] == policy])
        here = [key for key in shown[policy] if key in own_keys or _varies(key, others)]
        labels.append(describe(policy, settings, here))
    return [(label, across[n]) for n, label in enumerate(labels)]


def _varies(key: str, methods: Iterable[Settings]) -> bool:
    return len({each[key] for each in methods if key in each}) > 1


def label_keys(methods: Sequence[Method]) -> dict[str, list[str]]:
    """Return, for each policy, the keys that its labels may show.

    Only differences within a task count: a policy with a preset for each env is still one method.
    """
    by_task, rivals = defaultdict(list), defaultdict[str, dict[str, list[Settings]]](dict)
    typed = defaultdict[str, set[str]](set)
    for task, settings, keys in methods:
        by_task[task].append(settings)
        rivals[settings["policy"]].setdefault(task, []).append(settings)
        typed[settings["policy"]] |= keys - {"policy"}
    chosen = {}
    for policy, tasks in rivals.items():
        among_own = list(dict.fromkeys(key for each in tasks.values() for key in differing(each)))
        shown = [key for key in among_own if key in typed[policy]]
        # What was typed for this policy, and is otherwise for another, is part of the comparison.
        for key in sorted(typed[policy] - set(shown)):
            if any(_varies(key, by_task[task]) for task in tasks):
                shown.append(key)
        rest = [key for key in among_own if key not in shown]
        for key in sorted(rest, key=lambda key: "." in key.removesuffix("._target_")):
            brought_along = "." in key and under(key, shown)
            wanted = len(rest) <= _MOST_IN_LABEL and not brought_along
            if wanted or _count(tasks.values(), [*shown, key]) > _count(tasks.values(), shown):
                shown.append(key)
        chosen[policy] = shown
    return chosen


def _count(tasks: Iterable[list[Settings]], keys: list[str]) -> int:
    """How many methods these keys tell apart."""
    return sum(len({tuple(map(each.get, keys)) for each in methods}) for methods in tasks)


def describe(name: str, settings: Settings, keys: Collection[str]) -> str:
    """Return the name, followed by these settings as KEY=VALUE."""
    words = [name]
    for key in keys:
        value, short = settings.get(key, "null"), _short(key)
        if key.endswith("._target_"):
            value = value.removeprefix("runner.").partition(".")[2] or value
        clashes = sum(_short(other) == short for other in keys) > 1
        words.append(f"{key if clashes else short}={value.replace(', ', ',')}")
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in " ".join(words).strip())


def rounded(names: Sequence[str]) -> list[str]:
    """Return the names with a study's long numbers cut to three digits, if they stay distinct."""
    short = [_LONG_NUMBER.sub(lambda number: f"{float(number[0]):.3g}", each) for each in names]
    return short if len(set(short)) == len(names) else list(names)


def _short(key: str) -> str:
    key = key.removesuffix("._target_")
    for prefix in _SECTIONS:
        if key.startswith(prefix):
            return key.removeprefix(prefix)
    return key
