"""The settings, versions and commits in which two runs differ."""

import pkgutil
from collections.abc import Iterator
from typing import Any, NamedTuple

from runner.config.later_keys import later_keys
from runner.config.schema import Config
from runner.core.errors import UsageError
from runner.core.settings import parameters_of
from runner.core.trees import leaves, walk, with_values
from runner.launch.saved import SavedRun
from runner.runs.listing import ABSENT

_ORDERED = ("wrapper", "callbacks")  # their entries apply in the config's order


class Difference(NamedTuple):
    """A key with its value in each run, or ABSENT."""

    key: str
    first: Any
    second: Any


def differences(first: SavedRun, second: SavedRun) -> list[Difference]:
    """Return what differs: the settings, then the ranks, the versions and the git state."""
    ours, theirs = _config(first), _config(second)
    ours, theirs = _with_later_keys(ours, theirs), _with_later_keys(theirs, ours)
    settings = [*_differing(leaves(ours), leaves(theirs)), *_reordered(ours, theirs)]
    sections = list(dict.fromkeys([*ours, *theirs]))
    settings.sort(key=lambda each: _place(each.key, sections))
    return [*settings, *_differing(_origin(first), _origin(second))]


def unknowns(first: SavedRun, second: SavedRun) -> list[str]:
    """Return a sentence on the runs' code, where equal commits do not show that it was equal."""
    ours, theirs = (run.folder.about().get("git") or {} for run in (first, second))
    if not ours and not theirs:
        return ["Neither run was started in a git repository, so your own code is not compared."]
    if ours == theirs and ours.get("dirty") == "true":
        return ["Both had uncommitted changes on the same commit, so their code may still differ."]
    return []


def _config(run: SavedRun) -> Config:
    if not isinstance(config := run.as_saved(), dict) or "env" not in config:
        raise UsageError(f"{run.folder.config_file} is damaged: it names no env.")
    return config


def _with_later_keys(config: Config, other: Config) -> Config:
    """Return the config with the defaults of the other's keys that it is too old to have."""
    own, others = dict(walk(config)), dict(walk(other))

    def applies(key: str) -> bool:
        section, _, name = key.rpartition(".")
        if section and not isinstance(own[section], dict):
            return False
        target = own.get(f"{section}._target_")
        return target == others.get(f"{section}._target_") or _takes(str(target), name)

    later = later_keys(other, config)
    return with_values(config, {key: value for key, value in later.items() if applies(key)})


def _takes(target: str, name: str) -> bool:
    """Return whether one of our classes has this setting. A user's class is not imported."""
    try:
        is_ours = target.startswith("runner.")
        return is_ours and name in parameters_of(pkgutil.resolve_name(target), 0)[0]
    except (ImportError, AttributeError, ValueError):  # a newer runner's class
        return False


def _differing(first: dict[str, Any], second: dict[str, Any]) -> Iterator[Difference]:
    keys = dict.fromkeys([*first, *second])
    for key in keys:
        ours, theirs = first.get(key, ABSENT), second.get(key, ABSENT)
        is_empty = all(value is ABSENT or value is None or value == {} for value in (ours, theirs))
        # An empty section says nothing beside the other run's keys in it.
        is_section = "." not in key or any(other.startswith(f"{key}.") for other in keys)
        if not _same(ours, theirs) and not (is_empty and is_section):
            yield Difference(key, ours, theirs)


def _same(first: Any, second: Any) -> bool:
    """1 and 1.0 are the same, and so are two NaNs, but 1 and true are not."""
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_same, first, second))
    same_kind = isinstance(first, bool) == isinstance(second, bool)
    return same_kind and (first == second or repr(first) == repr(second))


def _reordered(first: Config, second: Config) -> Iterator[Difference]:
    for group in _ORDERED:
        ours, theirs = (list(config.get(group) or ()) for config in (first, second))
        if [name for name in ours if name in theirs] != [name for name in theirs if name in ours]:
            yield Difference(group, ours, theirs)


def _place(key: str, sections: list[str]) -> tuple[int, bool]:
    """A section's keys stay together, with its class first."""
    section, _, rest = key.partition(".")
    return sections.index(section) if section in sections else len(sections), rest != "_target_"


def _origin(run: SavedRun) -> dict[str, Any]:
    about = run.folder.about()
    versions = {f"version.{name}": each for name, each in (about.get("versions") or {}).items()}
    git = {f"git.{name}": each for name, each in (about.get("git") or {}).items()}
    if "git.dirty" in git:
        git["git.dirty"] = git["git.dirty"] == "true"
    return {"ranks": about.get("ranks", 1)} | versions | git
