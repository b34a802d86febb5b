"""Nested dicts, lists and tuples, such as a config or a state_dict. Keys are dotted: a.b.0."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

T = TypeVar("T")


def _children(node: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(node, dict):
        return node.items()
    return enumerate(node) if isinstance(node, list | tuple) else ()


def walk(tree: Any, prefix: str = "", *, into_lists: bool = True) -> Iterator[tuple[str, Any]]:
    """Yield the key and the value of each node below the root, parents first."""
    for name, child in _children(tree) if into_lists or isinstance(tree, dict) else ():
        yield f"{prefix}{name}", child
        yield from walk(child, f"{prefix}{name}.", into_lists=into_lists)


def keys_of(config: Any) -> set[str]:
    """Return the key of each section and setting. A list counts as one setting."""
    return {key for key, _ in walk(config, into_lists=False)}


def leaves(config: dict[str, Any]) -> dict[str, Any]:
    """Return each setting under its dotted key. A list or an empty section is one setting."""
    nodes = walk(config, into_lists=False)
    return {key: value for key, value in nodes if not (isinstance(value, dict) and value)}


def find(kind: type[T], tree: Any) -> list[T]:
    """Return each value of this type, in order."""
    if isinstance(tree, kind):
        return [tree]
    return [value for _, child in _children(tree) for value in find(kind, child)]


def mapped(kind: type[T], function: Callable[[T], Any], tree: Any) -> Any:
    """Return a copy in which `function` has replaced each value of this type."""
    if isinstance(tree, kind):
        return function(tree)
    return map_children(lambda child: mapped(kind, function, child), tree)


def map_children(function: Callable[[Any], Any], node: Any) -> Any:
    """Return a copy of a container with `function` applied to its items. A leaf stays."""
    if isinstance(node, dict):
        return {key: function(child) for key, child in node.items()}
    if isinstance(node, list | tuple):
        return (list if isinstance(node, list) else tuple)(map(function, node))
    return node


def with_values(config: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of the config with these keys set, and any section that they need."""
    return nested({tuple(key.split(".")): v for key, v in values.items()}, copy.deepcopy(config))


def nested(values: Mapping[tuple[str, ...], Any], root: dict[str, Any]) -> dict[str, Any]:
    """Put each value at its path below `root`, and return that."""
    for (*parents, name), value in values.items():
        section = root
        for parent in parents:
            if not isinstance(section.get(parent), dict):
                section[parent] = {}
            section = section[parent]
        section[name] = value
    return root


def without_keys(config: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    """Return a copy of the config that lacks these keys."""
    config = copy.deepcopy(config)
    sections = {"": config, **dict(walk(config))}
    for parent, _, name in (key.rpartition(".") for key in keys):
        (sections.get(parent) or {}).pop(name, None)
    return config
