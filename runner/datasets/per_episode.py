"""Files that keep their episodes apart, shown as one array for each field."""

import dataclasses
import functools
import re
from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np

from runner.core.spaces import Array
from runner.datasets.array_files import ArrayFile, Hdf5File
from runner.datasets.columns import Column, gathered
from runner.datasets.limits import DataError, check_packing

_GROUP = re.compile(r"((?:data/)?(?:demo|episode|ep|traj|trajectory|rollout)_?)(\d{1,18})/(.+)")
_SMALL_BYTES = 1024
_D3RLPY = re.compile(r"(.+?)_(\d{1,18})(?:_(\d+))?")


def flattened(source: ArrayFile) -> ArrayFile:
    """Return the file with a row for each step in every array, if it does not have that."""
    if all(name in source for name in ("obs", "acts", "indices", "terminal")):
        return _Imitation(source)
    if isinstance(source, Hdf5File) and "num_episodes" in source and "columns" in source:
        return _D3rlpy(source)
    groups = defaultdict[tuple[str, int], dict[str, str]](dict)
    for match in filter(None, map(_GROUP.fullmatch, source.names)):
        groups[match[1], int(match[2])][match[3]] = match[0]
    if groups and not ("actions" in source or "action" in source):
        return _Joined(source, {f"{stem}{n}": groups[stem, n] for stem, n in sorted(groups)})
    return source


class _Joined(ArrayFile):
    """A file with arrays for each episode, such as robomimic's data/demo_0/actions."""

    def __init__(self, source: ArrayFile, episodes: Mapping[str, Mapping[str, str]]) -> None:
        super().__init__(source.path, (name for names in episodes.values() for name in names))
        self._source, self._episodes = source, episodes
        self._columns: dict[str, Column] = {}
        self._first = ""  # the array that has given the episodes' lengths
        self._starts = np.zeros(0, np.int64)

    def column(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = self._join(name)
        return self._columns[name]

    def _join(self, name: str) -> Column:
        own_names: list[str] = []
        lengths, dtypes, shapes = [0], set(), {}
        small = {}  # episodes that take less time to read than to open again
        for episode, names in self._episodes.items():
            if name not in names:
                raise DataError(f"{episode} has no field {name}, which other episodes have.")
            part = self._source.column(names[name])  # not kept, since each holds some memory
            if 0 < part.shape[0] * part.row_bytes <= _SMALL_BYTES:
                small[len(own_names)] = part.fetch(slice(0, part.shape[0]))
            own_names.append(part.name)
            lengths.append(part.shape[0])
            if part.shape[0]:
                dtypes.add(part.dtype)
                shapes[part.shape[1:]] = part.name
        if len(shapes) > 1:
            (one, first), (other, second), *_ = shapes.items()
            raise DataError(f"each row of {second} has the shape {other}, and of {first} {one}.")
        check_packing(sum(lengths), self.size, f"{sum(lengths):,} rows of {name}")
        starts = np.cumsum(lengths)
        if not self._first:
            self._first, self._starts = name, starts
        elif (other_length := starts != self._starts).any():
            place = int(other_length.argmax())
            raise DataError(
                f"{own_names[place - 1]} has {lengths[place]:,} rows, and that episode's "
                f"{self._first} {np.diff(self._starts)[place - 1]:,}."
            )

        @functools.lru_cache(1)
        def reader(episode: int) -> Callable[[slice], Array]:
            if episode in small:
                return small[episode].__getitem__
            return self._source.column(own_names[episode]).fetch

        def fetch(rows: slice) -> Array:
            parts, row = [], rows.start
            while row < rows.stop:
                episode = int(starts.searchsorted(row, "right")) - 1
                start, stop = int(starts[episode]), min(int(starts[episode + 1]), rows.stop)
                parts.append(reader(episode)(slice(row - start, stop - start)))
                row = stop
            return np.concatenate(parts)

        shape = (int(starts[-1]), *next(iter(shapes), ()))
        return Column(name, shape, np.result_type(bool, *dtypes), fetch, where=self.where)

    def episodes(self) -> Array:
        return np.repeat(np.arange(len(self._episodes)), np.diff(self._starts))

    def where(self, row: int) -> str:
        episode = int(self._starts.searchsorted(row, "right")) - 1
        return f"row {row - self._starts[episode]} of {list(self._episodes)[episode]}"


class _D3rlpy(_Joined):
    """d3rlpy 2's file: observations_0, or observations_0_0 for a tuple, and one terminated_0."""

    def __init__(self, source: Hdf5File) -> None:
        episodes = defaultdict[int, dict[str, str]](dict)
        for match in filter(None, map(_D3RLPY.fullmatch, source.names)):
            episodes[int(match[2])]["/".join(filter(None, match.group(1, 3)))] = match[0]
        if (count := source.scalar("num_episodes")) != len(episodes):
            raise DataError(f"it has {len(episodes):,} episodes, and num_episodes says {count:,}.")
        super().__init__(source, {f"episode {n}": episodes[n] for n in sorted(episodes)})
        self._scalar = source.scalar

    def _join(self, name: str) -> Column:
        if name != "terminated":
            return super()._join(name)
        flags = np.zeros(self._starts[-1], np.int8)
        stops = zip(self._episodes.items(), self._starts[:-1], self._starts[1:], strict=True)
        for (episode, names), start, stop in stops:
            if name not in names or (flag := self._scalar(names[name])) not in (0, 1):
                raise DataError(f"{episode} has no field {name} that is 0 or 1.")
            flags[start:stop][-1:] = flag
        return Column.of(name, flags)


class _Imitation(ArrayFile):
    """imitation's file. `obs` has a further row for each episode, and `terminal` only that one."""

    def __init__(self, source: ArrayFile) -> None:
        names = [name for name in source.names if name not in ("indices", "infos")]
        super().__init__(source.path, [*names, "next_obs"])
        self._source, actions = source, source.column("acts")
        source.check_size([actions], f"{actions.shape[0]:,} rows of acts", actions.shape[0])
        self._stops = np.append(source.numbers("indices", np.int64), actions.shape[0])
        lengths = np.diff(self._stops, prepend=0)
        if (lengths <= 0).any() or self._stops.min() <= 0:
            raise DataError(f"indices does not rise within the {actions.shape[0]:,} rows of acts.")
        self._ids = np.repeat(np.arange(len(lengths)), lengths)

    def column(self, name: str) -> Column:
        steps, episodes = len(self._ids), len(self._stops)
        if name in ("obs", "next_obs"):
            obs = self._source.column("obs")
            if obs.shape[0] != steps + episodes:
                raise DataError(
                    f"obs has {obs.shape[0]:,} rows, for {steps:,} steps in {episodes:,} episodes."
                )
            places = np.arange(steps) + self._ids + (name == "next_obs")
            return dataclasses.replace(gathered(obs, places), name=name)
        if name != "terminal":
            return self._source.column(name)
        if len(ended := self._source.numbers(name, bool)) != episodes:
            raise DataError(f"terminal has {len(ended):,} rows, for {episodes:,} episodes.")
        flags = np.zeros(steps, bool)
        flags[self._stops - 1] = ended
        return Column.of(name, flags)

    def episodes(self) -> Array:
        return self._ids

    def roles(self) -> dict[str, list[str]]:
        return {"done": ["terminal"]}  # imitation sets it at a time limit too
