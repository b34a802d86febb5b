"""The layout of a table, or of a file with an array for each field, such as D4RL's."""

import dataclasses
import logging

import numpy as np

from runner.core.spaces import Array
from runner.datasets import markers, per_episode, sequence
from runner.datasets.array_files import ArrayFile
from runner.datasets.columns import Column, Field, side_by_side
from runner.datasets.episodes import Timeline, per_row, timeline_of
from runner.datasets.layouts import Layout, checked_length
from runner.datasets.limits import DataError, listed
from runner.datasets.roles import EVERY_END, Roles, assign, names_episodes, override, unused
from runner.datasets.tables import Table

log = logging.getLogger(__name__)

_FLAGS = ("terminated", "truncated", "done")


def named_layout(file: ArrayFile, given: Roles) -> Layout:
    """Return the layout that the user's `columns` and the file's own names give."""
    source = per_episode.flattened(file)
    roles = assign(source, given)
    read = {role: names for role, names in roles.items() if role != "ignore"}
    finals = source.settle(read) if isinstance(source, Table) else None
    fields = {
        key: _field(source, roles[key], key)
        for key in ("obs", "action", "reward", "next_obs")
        if roles.get(key)
    }
    if not (length := checked_length(source, fields)):
        raise DataError("it has no transitions.")
    as_saved = [_flags(source, roles.get(key, []), length) for key in _FLAGS]
    timeline = timeline_of(source, roles, given, np.logical_or.reduce(as_saved))
    terminated, truncated, done = map(timeline.sorted, as_saved)
    if "terminated" not in roles:
        terminated = done & ~truncated
    elif EVERY_END in given:
        terminated = (done | timeline.lasts) & ~truncated
    truncated |= (done | timeline.lasts) & ~terminated
    if finals is not None:
        finals = _checked_finals(source, roles, timeline, finals, terminated | truncated)
    ends = terminated | truncated | timeline.gaps
    ends = ends if finals is None else ends | finals
    if isinstance(source, Table) and not roles.get("next_obs"):
        sequence.check_unused(source, roles, timeline, ends)
    markers.check_unused(source, roles, timeline, ends)
    _check_ends(source, roles, timeline, terminated)
    for key, flags in (("terminated", terminated), ("truncated", truncated)):
        fields[key] = {"": Column.of(key, timeline.unsorted(flags))}
    taken = [f"{role}: {listed(names, 8)}" for role, names in read.items()]
    if rest := unused(source, roles):
        taken.append(f"not used: {listed(rest, 12)}")
    return Layout(
        "named",
        fields,
        [slice(0, length)],
        np.flatnonzero(timeline.gaps).tolist(),
        order=timeline.order,
        finals=finals,
        summary="; ".join(taken),
    )


def _field(source: ArrayFile, names: list[str], key: str) -> Field:
    """One array or group is taken as it is. Several are laid side by side, as one vector."""
    found = [source.field(name) for name in names]
    columns = [column for each in found for column in each.values()]
    dtype = np.result_type(*(column.dtype for column in columns))
    if len(found) > 1:
        measured = key != "action" and (dtype.kind != "u" or isinstance(source, Table))
        return {"": side_by_side(columns, np.dtype(np.float64) if measured else dtype)}
    if isinstance(source, Table) and key != "reward":
        return {
            path: dataclasses.replace(column, shape=(*column.shape, 1))
            if len(column.shape) == 1 and column.dtype.kind == "f"
            else column
            for path, column in found[0].items()
        }
    return found[0]


def _flags(source: ArrayFile, names: list[str], length: int) -> Array:
    flags = np.zeros(length, bool)
    for name in names:
        flags |= per_row(source.numbers(name, bool), name, length)
    return flags


def _checked_finals(
    source: ArrayFile, roles: Roles, timeline: Timeline, finals: Array, ends: Array
) -> Array | None:
    """A row may lack its action only if it follows the last step of an episode."""
    if not finals.any():
        return None
    finals = timeline.sorted(finals)
    follows_a_step = np.append(False, ~(timeline.lasts | timeline.gaps | finals)[:-1])
    closes = ends | np.append(False, ends[:-1])
    if (stray := finals & ~(follows_a_step & closes)).any():
        raise DataError(
            f"{roles['action'][0]} has no number in {source.where(timeline.row(stray.argmax()))}. "
            "Fill it in. A row holds an observation and the action that was taken on seeing it, "
            "and only an episode's last row may have none."
        )
    return finals


def _check_ends(source: ArrayFile, roles: Roles, timeline: Timeline, terminated: Array) -> None:
    """Say what had to be assumed about the ends of episodes."""
    path = source.path
    bounded = timeline.restarts or roles.get("start") or names_episodes(source, roles)
    flagged = [role for role in _FLAGS if role in roles]
    if not (flagged or bounded or roles.get("next_obs")):
        raise DataError(
            f"nothing in it says where episodes end. Its fields are: {listed(source.names)}. Add "
            "+columns.episode=NAME for an id, or +columns.terminated=NAME for a flag. If it is all "
            "one episode, add '+columns.terminated=[]'."
        )
    if flagged == ["done"] and terminated.any():
        log.warning(
            f"{path}: {listed(roles['done'])} does not tell a time limit from a terminal state, "
            "and is taken for a terminal state, after which no reward can follow. If the episodes "
            f"were only cut off, add {override('truncated', roles['done'])}"
        )
    elif not flagged:
        lost = "" if roles.get("next_obs") else ", and its last row gives only an observation"
        log.warning(
            f"{path} marks no terminal states, so every episode is taken as cut off{lost}. If "
            "they all ended for good, add +columns.terminated=true. If a flag says which did, add "
            "+columns.terminated=NAME."
        )
    elif (
        flagged == ["terminated"] and roles["terminated"] and not (bounded or roles.get("next_obs"))
    ):
        log.warning(
            f"{path} has neither time-outs nor next observations. If an episode ended at a "
            "time limit, its last row leads to the next episode's first observation."
        )
