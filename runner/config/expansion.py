"""Finds what would expand without end as a config is composed: defaults lists and ${KEY}."""

import functools
import graphlib
import posixpath
import re
from collections.abc import Iterator
from typing import Any

import yaml

from runner.config import sources
from runner.config.yaml_files import read_text
from runner.core import trees
from runner.core.errors import UsageError

_MOST_CHARACTERS = 10_000_000
_MOST_VALUES = 200_000
_REFERENCE = re.compile(r"\$\{\s*(?:oc\.select:\s*)?(\.*)([\w.\[\]-]+)\s*[},]")


def circle_of_defaults() -> list[str]:
    """Return files that include each other through their defaults lists, the first again last."""
    includes = {}
    for name, file in sources.files().items():
        try:
            includes[name] = list(_included(name, yaml.safe_load(read_text(file))["defaults"]))
        except (UsageError, yaml.YAMLError, LookupError, TypeError):
            continue  # it has no defaults list, or Hydra would have stopped at it
    try:
        graphlib.TopologicalSorter(includes).prepare()
    except graphlib.CycleError as error:
        return list(reversed(error.args[1]))
    return []


def _included(name: str, defaults: Any) -> Iterator[str]:
    for entry in defaults:
        for group, options in entry.items() if isinstance(entry, dict) else [("", entry)]:
            for option in options if isinstance(options, list) else [options]:
                folder = str(group).rpartition(" ")[2].partition("@")[0]
                path = posixpath.join(posixpath.dirname(name), folder, str(option))
                yield sources.without_suffix(path.partition("@")[0].lstrip("/"))


def check_references(unresolved: Any) -> None:
    """Refuse a config whose ${KEY}s multiply it past the limits, before they are resolved."""
    nodes, inside = dict(trees.walk(unresolved)), set[str]()

    @functools.cache
    def size(key: str) -> tuple[int, int]:
        """Return the values that resolving a key visits, and their characters."""
        if key in inside or key not in nodes:
            return 0, 0  # OmegaConf has messages for both
        inside.add(key)
        parts = [size(part) for part in _parts(key, nodes[key])]
        inside.remove(key)
        own = len(nodes[key]) if isinstance(nodes[key], str) else 0
        values, characters = 1 + sum(v for v, _ in parts), own + sum(c for _, c in parts)
        if values > _MOST_VALUES or characters > _MOST_CHARACTERS:
            raise UsageError(
                f"With each ${{KEY}} written out, {key} holds over {_MOST_VALUES:,} values or "
                f"{_MOST_CHARACTERS:,} characters."
            )
        return values, characters

    for key in unresolved:
        size(str(key))


def _parts(key: str, value: Any) -> Iterator[str]:
    """Yield the keys of a section's or a list's entries, or those that a text refers to."""
    if isinstance(value, dict | list):
        names = value if isinstance(value, dict) else range(len(value))
        yield from (f"{key}.{name}" for name in names)
    elif isinstance(value, str):
        for dots, path in _REFERENCE.findall(value):
            start = key.split(".")[: -len(dots)] if dots else []
            yield ".".join([*start, path.replace("[", ".").replace("]", "")])
