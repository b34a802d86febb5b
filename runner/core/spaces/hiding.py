"""Leaving entries out of a Dict observation, and out of its space."""

from collections.abc import Collection, Iterator
from typing import Any, TypeAlias

from gymnasium import spaces

from runner.core.errors import suggest
from runner.core.spaces import Space
from runner.core.spaces.masks import MASK, UNMASKED, has_mask_beside
from runner.core.spaces.padding import is_padded

Path: TypeAlias = tuple[str, ...]


def paths_named(space: Space, names: Collection[str]) -> list[Path]:
    """Return the entries that the env's keys name, such as goal or arm.angle, or raise ValueError.

    Some entry must be left, and a mask cannot be named.
    """
    root, own = ((UNMASKED,), space[UNMASKED]) if has_mask_beside(space) else ((), space)  # type: ignore[index]
    entries = list(_entries(own, ()))
    if names and not entries:
        raise ValueError(f"needs a Dict observation, and not {own}.")
    known = [".".join(path) for path in entries]
    for name in names:
        if name not in known:
            raise ValueError(f"names {name}, which is no entry. {suggest(name, known)}")
    if MASK in names:
        raise ValueError(f"names {MASK}, which the actor must obey.")
    paths = [path for path, name in zip(entries, known, strict=True) if name in names]
    if paths and not set(space_without(own, paths)) - {MASK}:  # type: ignore[call-overload]
        raise ValueError("leaves the actor nothing to observe.")
    return [root + path for path in paths]


def _entries(space: Space, path: Path) -> Iterator[Path]:
    if isinstance(space, spaces.Dict) and not is_padded(space):
        for key, part in space.spaces.items():
            yield (*path, key)
            yield from _entries(part, (*path, key))


def space_without(space: Space, paths: Collection[Path]) -> Space:
    """Return the space without these entries, or any Dict that they leave empty."""
    if not (paths and isinstance(space, spaces.Dict)):
        return space
    kept = (key for key in space if (key,) not in paths)
    parts = {key: space_without(space[key], _below(paths, key)) for key in kept}
    return spaces.Dict({key: part for key, part in parts.items() if part != spaces.Dict()})


def without(obs: Any, paths: Collection[Path]) -> Any:
    """Return nested dicts without these entries, which they need not have."""
    if not paths:
        return obs
    parts = {key: without(obs[key], _below(paths, key)) for key in obs if (key,) not in paths}
    return {key: part for key, part in parts.items() if not isinstance(part, dict) or part}


def _below(paths: Collection[Path], key: str) -> list[Path]:
    return [path[1:] for path in paths if path[0] == key]
