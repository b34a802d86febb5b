"""Which arrays of a file are which field, and in what order its rows were played."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from runner.core.files import check_version
from runner.core.spaces import Array, Space
from runner.core.spaces.description import rebuild
from runner.datasets.columns import ArrayFile, DataError, Field, Hdf5File, common_length
from runner.replay.saving import FORMAT

_OURS = ("obs", "action", "reward", "terminated", "truncated", "next_obs")
_D4RL = ("observations", "actions", "rewards", "terminals", "timeouts", "next_observations")
_TIANSHOU = ("obs", "act", "rew", "terminated", "truncated", "obs_next")
_OLD_TIANSHOU = ("obs", "act", "rew", "done", "info/TimeLimit.truncated", "obs_next")


@dataclass
class Layout:
    """Where a file has each field, and how its rows are to be read."""

    kind: str  # runner, d4rl or tianshou
    fields: dict[str, Field]  # truncated and next_obs may be absent
    spans: list[slice]  # the file's rows in time order
    seams: list[int] = field(default_factory=list)  # counted along the spans
    spaces: tuple[Space, Space] | None = None
    env: dict[str, Any] | None = None
    scaled_actions: bool = False
    done_flags: bool = False  # `terminated` is set at a time-out too

    @property
    def names(self) -> dict[str, str]:
        """What the file calls each field."""
        return {
            key: column.name.removesuffix(path).rstrip("/")
            for key, columns in self.fields.items()
            for path, column in columns.items()
        }


def layout_of(source: ArrayFile, path: Path) -> Layout:
    """Recognise a file as the runner's, Tianshou's or D4RL's, and return its layout."""
    if isinstance(source, Hdf5File):
        if str(source.file.attrs.get("format")) == FORMAT:
            return _runner(source, path)
        if "_meta" in source:
            return _tianshou(source)
    names = max(_D4RL, _OURS, key=lambda names: sum(name in source for name in names))
    if not any(name in source for name in names):
        raise DataError(
            f"it has none of the fields {', '.join(_D4RL[:4])}, and it is not a file of the "
            "runner's, Minari's or Tianshou's."
        )
    fields = _fields(source, names)
    return Layout("d4rl", fields, [slice(0, common_length(fields))])


def _fields(
    source: ArrayFile, names: tuple[str, ...], prefix: str = "", required: int = 4
) -> dict[str, Field]:
    found = [source.field(prefix + name) for name in names]
    for name, columns in zip(names[:required], found, strict=False):
        if not columns:
            raise DataError(f"it has no field {prefix}{name}.")
    return {key: columns for key, columns in zip(_OURS, found, strict=True) if columns}


def _runner(source: Hdf5File, path: Path) -> Layout:
    about = source.file.attrs
    check_version(int(about["format_version"]), path)
    fields = _fields(source, _OURS, required=len(_OURS))
    length = common_length(fields)
    seams = _numbers(source, "seams").tolist() if "seams" in source else []
    if not all(0 <= seam < length for seam in seams):
        raise DataError(f"seams names rows beyond the {length:,} that it has.")
    spaces = [rebuild(json.loads(about[key])) for key in ("observation_space", "action_space")]
    env, scaled = json.loads(about["env"]), bool(about["scaled_actions"])
    return Layout("runner", fields, [slice(0, length)], seams, (spaces[0], spaces[1]), env, scaled)


def _tianshou(source: Hdf5File) -> Layout:
    old = "_meta/terminated" not in source and "_meta/done" in source
    fields = _fields(source, _OLD_TIANSHOU if old else _TIANSHOU, "_meta/", 4 if old else 5)
    length, about = common_length(fields), source.file.attrs
    if "_offset" in source:
        starts, sizes, newest = (_numbers(source, n) for n in ("_offset", "_lengths", "last_index"))
        cursors = newest + 1 - starts
    elif "_size" in about:
        cursor = about.get("_insertion_idx", about.get("_index"))
        cursors = _numbers(source, "last_index") + 1 if cursor is None else np.array([cursor])
        starts, sizes = np.array([0]), np.array([about["_size"]])
    else:
        raise DataError("it has no field _size or _offset, to say which rows are in use.")
    spans = []
    for start, size, cursor in zip(starts.tolist(), sizes.tolist(), cursors.tolist(), strict=True):
        if not 0 <= start <= start + size <= length:
            raise DataError(f"_size or _lengths names rows beyond the {length:,} of _meta/rew.")
        oldest = start + cursor % max(size, 1)
        spans += [slice(oldest, start + size), slice(start, oldest)]
    seams = (np.cumsum(sizes[sizes > 0]) - 1).tolist()
    return Layout("tianshou", fields, spans, seams, done_flags=old)


def _numbers(source: ArrayFile, name: str) -> Array:
    column = source.field(name).get("")
    if column is None:
        raise DataError(f"it has no field {name}.")
    return column.fetch(slice(0, column.shape[0])).astype(np.int64)
