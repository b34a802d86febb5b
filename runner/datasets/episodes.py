"""Putting rows in time order, and finding where one does not lead to the next."""

import logging
from dataclasses import dataclass

import numpy as np

from runner.core.memory import block_rows, blocks
from runner.core.spaces import Array
from runner.core.spaces.records import as_bytes
from runner.datasets.array_files import ArrayFile
from runner.datasets.limits import DataError, listed
from runner.datasets.roles import Roles, names_episodes, override, plain

log = logging.getLogger(__name__)

_VAGUE = ("t", "time", "time_s", "time_ms")


@dataclass
class Timeline:
    """The order of a file's rows. The other arrays have an entry for each row, in that order."""

    order: Array | None  # None if it is the file's
    lasts: Array  # the next row is of another episode
    gaps: Array  # steps are missing before the next row
    restarts: bool = False  # whether the steps have shown where episodes begin

    def sorted(self, values: Array) -> Array:
        """Return an array that is in the file's order, in time order."""
        return values if self.order is None else values[self.order]

    def unsorted(self, values: Array) -> Array:
        """Return an array that is in time order, in the file's."""
        return values if self.order is None else values[self.order.argsort()]

    def row(self, place: int) -> int:
        """Return the file's row that has this place in time order."""
        return int(place if self.order is None else self.order[place])


def timeline_of(source: ArrayFile, roles: Roles, given: Roles, flagged: Array) -> Timeline:
    """Order the rows by their episodes and steps. `flagged` are the rows with a flag of an end."""
    length = len(flagged)
    ids = _episode_ids(source, roles.get("episode", []), length)
    timeline = Timeline(None, np.zeros(length, bool), np.zeros(length, bool))
    role = "step" if roles.get("step") else "time"
    if ids is not None:
        runs = ids[np.flatnonzero(changes(ids))]
        if len(np.unique(runs)) < len(runs):
            timeline.order = ids.argsort(kind="stable")
            if not (roles.get(role) or roles.get("next_obs")):
                log.warning(
                    f"{source.path}: the rows of an episode are apart, and are taken in the file's "
                    "order. If that is not their order in time, add +columns.step=NAME."
                )
        timeline.lasts = changes(timeline.sorted(ids))
    if names := roles.get(role):
        read = source.times if len(names) == 1 else source.seconds  # a date and a time of day
        steps = _since_first(np.sum([per_row(read(name), name, length) for name in names], 0))
        before = timeline.order
        rising = _order_steps(timeline, steps, flagged, source, roles, role)
        if timeline.order is not before and role not in given and not roles.get("next_obs"):
            _check_guess(timeline, steps, source, names, role)
        if rising and not roles.get("next_obs"):
            _find_gaps(timeline, steps, source, names[-1], role)
    for name in roles.get("start", ()):
        starts = timeline.sorted(per_row(source.numbers(name, bool), name, length))
        timeline.lasts[:-1] |= starts[1:]
    timeline.lasts[-1:] = True
    return timeline


def per_row(values: Array, name: str, length: int) -> Array:
    """Return the values, unless there is not one for each row."""
    if len(values) != length:
        raise DataError(f"{name} has {len(values):,} rows, and the observations {length:,}.")
    return values


def changes(values: Array) -> Array:
    """Return, for each row, whether the next has another value or there is none."""
    return np.append(values[1:] != values[:-1], [True][: len(values)]).astype(bool)


def ends_from_bounds(values: Array, length: int) -> Array | None:
    """Return each episode's last row, if `values` are the episodes' lengths, starts or ends."""
    if not len(values) or (values % 1).any() or values.min() < 0 or values.max() > length:
        return None
    values = values.astype(np.int64)
    rising = (np.diff(values) > 0).all()
    if values.sum() == length and values.all():
        return np.asarray(values.cumsum() - 1)
    if rising and values[-1] == length - 1 and values[0]:
        return values
    return np.union1d(values[values > 0] - 1, [length - 1]) if rising else None


def _episode_ids(source: ArrayFile, names: list[str], length: int) -> Array | None:
    ids = source.episodes()
    for name in names:
        labels = source.labels(name)
        if len(labels) < length and (ends := ends_from_bounds(labels, length)) is not None:
            labels = np.repeat(np.arange(len(ends)), np.diff(ends, prepend=-1))
        labels = per_row(labels, name, length)
        if ids is not None:
            outer, inner = (np.unique(each, return_inverse=True)[1] for each in (ids, labels))
            labels = outer * length + inner
        ids = labels
    return ids


def _since_first(steps: Array) -> Array:
    """Nanoseconds since 1970 are too many for a float, so they are subtracted first."""
    exact = steps if steps.dtype.itemsize == 8 else steps.astype(np.float64)
    return np.asarray(exact - exact.min(), np.float64)


def _order_steps(
    timeline: Timeline, steps: Array, flagged: Array, source: ArrayFile, roles: Roles, role: str
) -> bool:
    """Sort each episode by its steps, and return whether these then rise within every episode.

    Where steps repeat, the rows stay in order, and a return to the first step begins an episode.
    """
    ordered, inside = timeline.sorted(steps), ~timeline.lasts[:-1]
    moves = np.diff(ordered)
    if not (back := (moves <= 0) & inside).any():
        return True
    resorted = np.lexsort((ordered, np.append(0, timeline.lasts[:-1].cumsum())))
    if not (repeated := (np.diff(ordered[resorted]) == 0) & inside).any():
        timeline.order = timeline.sorted(np.arange(len(steps)))[resorted]
        return True
    if (
        role == "time"
        and not moves[back].any()
        and (names_episodes(source, roles) or not steps.any())
    ):
        if steps.any() and not roles.get("next_obs"):  # a coarse clock, or two logs in one
            log.warning(
                f"{source.path}: {listed(roles[role])} is the same in "
                f"{source.where(timeline.row(int(back.argmax())))} and the next row of its "
                "episode. Such rows are taken as steps, in the file's order. If they are of "
                "different envs, name all the columns that tell episodes apart, as in "
                "'+columns.episode=[NAME,NAME]'. If a row is there twice, delete it."
            )
        return False
    restarts = back & (timeline.sorted(flagged)[:-1] | ((moves < 0) & (ordered[1:] == 0)))
    if (restarts == back).all():
        timeline.lasts[:-1] |= back
        timeline.restarts = True
        return True
    if roles.get("next_obs"):  # each row is a whole transition, wherever it stands
        return False
    place = int(repeated.argmax())
    both = [source.where(timeline.row(resorted[n])) for n in (place, place + 1)]
    raise DataError(
        f"{roles[role][0]} is the same in {' and '.join(both)}, so it is not clear which row "
        "follows which. Name all the columns that tell episodes apart, as in "
        "'+columns.episode=[NAME,NAME]', or delete a row that is there twice. If the rows are in "
        f"order as they stand, add {override(role, [])}"
    )


def _check_guess(
    timeline: Timeline, steps: Array, source: ArrayFile, names: list[str], role: str
) -> None:
    """Refuse to sort by a T that may be a temperature, or a time that may be a duration."""
    clock = source.clock(names[0])
    if clock == "date" or not (clock or plain(names[0]) in _VAGUE):
        return
    intervals = np.diff(timeline.sorted(steps))[~timeline.lasts[:-1]]
    is_count = role == "step" and not (steps % 1).any() and np.mean(intervals == 1) >= 2 / 3
    if not is_count:
        raise DataError(
            f"the rows are not in the order of {names[0]}, which may not be what counts its steps. "
            f"To sort them by it, add {override(role, names)}. If they are in order as they "
            f"stand, add {override(role, [])}"
        )


def _find_gaps(timeline: Timeline, steps: Array, source: ArrayFile, name: str, role: str) -> None:
    """Mark where a count skips a step, or a clock that is otherwise regular skips a tick."""
    intervals, inside = np.diff(timeline.sorted(steps)), ~timeline.lasts[:-1]
    if not inside.any():
        return
    counts = role == "step" and not (steps % 1).any()
    usual = intervals[inside].min() if counts else np.quantile(intervals[inside], 0.25)
    ticks = intervals[inside] / usual
    is_on_a_grid = len(ticks) > 5 and (abs(ticks - ticks.round()) < 0.01).all()
    if counts or np.mean(abs(ticks - 1) < 0.25) >= (1 / 3 if is_on_a_grid else 2 / 3):
        timeline.gaps[:-1] = inside & (intervals > 1.5 * usual)
    if timeline.gaps.any():
        first = source.where(timeline.row(int(timeline.gaps.argmax())))
        log.warning(
            f"{source.path}: {listed([name])} skips ahead after {timeline.gaps.sum():,} of the "
            f"rows, first after {first}. What followed these is not known, so they are left out. "
            f"If no row is missing and all are in order, add {override(role, [])}"
        )


def link(rows: Array, seams: Array, finals: Array | None = None) -> tuple[Array, Array]:
    """Take each row's next_obs from the row after it, in place.

    A row that ends an episode has none. If it is terminal, nothing is learned from its next_obs,
    so its own obs stands in. Any other is dropped, and the row before it ends the episode.
    `finals` are rows that hold only the observation after an episode's last step.
    """
    terminated, truncated = rows["terminated"].copy(), rows["truncated"].copy()
    ends = terminated | truncated
    ends[seams] = True
    kept = terminated | ~ends
    if finals is not None:
        lasts = np.flatnonzero(finals) - 1
        rows["terminated"][lasts] |= terminated[finals]
        rows["truncated"][lasts] = ~rows["terminated"][lasts]
        kept[lasts], kept[finals], ends[lasts] = True, False, False
    rows["truncated"][:-1] |= (truncated & ~kept)[1:] & ~ends[:-1] & ~rows["terminated"][:-1]
    done, records = 0, as_bytes(rows)
    for block in blocks(len(rows), block_rows(rows)):
        places = block.start + np.flatnonzero(kept[block])
        linked = records.take(places).view(rows.dtype)
        linked["next_obs"] = records.take(places + ~ends[places]).view(rows.dtype)["obs"]
        records[done : done + len(places)] = as_bytes(linked)
        done += len(places)
    moved = seams - np.flatnonzero(~kept).searchsorted(seams, side="right")
    return rows[:done], moved[moved >= 0]
