"""Looking among a file's unused arrays for any that may mark the ends of episodes."""

import logging
import math
import re

import numpy as np

from runner.core.errors import UsageError
from runner.core.spaces import Array
from runner.datasets.array_files import ArrayFile
from runner.datasets.episodes import Timeline, changes, ends_from_bounds
from runner.datasets.limits import DataError, check_packing
from runner.datasets.roles import Roles, names_episodes, override, plain, unused
from runner.datasets.tables import Table

log = logging.getLogger(__name__)

_FLAG = re.compile(
    r"\b(dones?|termina\w*|term|trunc\w*|time ?(out|limit)s?|resets?|first|last|starts?|ends?|"
    r"ended|final|finished|over|masks?|discounts?|boundar\w*|episodes?)\b"
)
_ID = re.compile(r"\b(episodes?|eps?|traj\w*|rollouts?|runs?|trials?|sessions?|games?|steps?)\b")
_STEP = re.compile(r"\b(steps?|rows?|frames?|events?|records?)\b|^id$")  # machine_id may go 1, 2, 3
_TABLE_ID = re.compile(r"\bid$")
INDEX = re.compile(r"unnamed 0|index( level \d)?")  # as pandas saves it
_PLACES = re.compile(
    r"\b(starts?|ends?|first|last|boundar\w*|offsets?|splits?|dones?|termina\w*)\b"
)
_OTHER = re.compile(r"\b(returns?|rewards?|scores?|seeds?|max)\b")


def check_unused(source: ArrayFile, roles: Roles, timeline: Timeline, ends: Array) -> None:
    """Refuse an array that marks other `ends` than those known, if false transitions could follow.

    Where they cannot, or the array's name does not suggest it, there is a warning.
    """
    linked, table = not roles.get("next_obs"), isinstance(source, Table)
    told_apart = names_episodes(source, roles)
    nbytes = 0
    for name in unused(source, roles):
        words = plain(name.rpartition("/")[2]).replace("_", " ")
        is_index = table and bool(INDEX.fullmatch(words))
        is_id = bool(_ID.search(words) or (table and _TABLE_ID.search(words)))
        is_flag = bool(_FLAG.search(words))
        if _OTHER.search(words) or not (is_flag or (linked and not told_apart)):
            continue
        if (values := _values(source, name, len(ends), text=is_id)) is None:
            continue
        check_packing(nbytes := nbytes + len(values), source.size, "the arrays that are not used")
        two_valued = _is_two_valued(values)
        if len(values) != len(ends):
            says_where = values.sum() == len(ends) or _PLACES.search(words)
            bounds = ends_from_bounds(values, len(ends)) if says_where else None
            if bounds is None or ends[bounds].all():
                continue
            role = "episode"
        elif two_valued and not is_index:
            if _marks_known_ends(timeline.sorted(values) != 0, ends):
                continue
            role = "start" if re.search("first|start|reset", words) else "truncated"
            role = "episode" if is_id and not _FLAG.search(words.replace("episode", "")) else role
            role = "" if role != "episode" and values.mean() > 0.5 else role
            if not (role or is_flag):
                continue
        elif (is_id or is_index) and not (values % 1).any():
            if is_index and (roles.get("step") or roles.get("time")):
                continue
            moves = np.diff(timeline.sorted(values).astype(np.float64))[~ends[:-1]]
            one_way = not moves.any() or (moves > 0).all() or (moves < 0).all()
            if (moves == 1).all() if is_index else one_way:
                continue
            counts = np.mean(moves == 1) > 0.5 and (not table or bool(_STEP.search(words)))
            role = "step" if is_index or counts else "episode"
        else:
            continue
        if role == "truncated":
            role = "done" if "terminated" in roles else role  # a terminal row then stays just that
            cure = f"add {override(role, [*roles.get(role, ()), name])} for time limits, or "
            cure += f"{override('terminated', [*roles.get('terminated', ()), name])} for true ends"
        else:
            cure = f"add {override(role, [name])}" if role else "save its zeros as a flag of ends"
        text = (
            f"{name} may mark where episodes end, in rows where nothing else does. If so, {cure}. "
            f"If not, add {override('ignore', [*roles.get('ignore', ()), name])}"
        )
        if linked and not told_apart and (is_flag or is_id or is_index):
            raise DataError(text)
        log.warning(f"{source.path}: {text}")


def _values(source: ArrayFile, name: str, most: int, *, text: bool) -> Array | None:
    """Return an array that has one number in each row, and None for any other."""
    try:
        if isinstance(source, Table):
            try:
                values = np.nan_to_num(source.values(name))
            except DataError:
                return source.labels(name) if text else None
            return values if values.ndim == 1 else None
        shape = source.column(name).shape
        if math.prod(shape[1:]) != 1 or shape[0] > most:
            return None
        return source.numbers(name) * 1
    except (DataError, UsageError):  # it is not needed, so it may hold anything
        return None


def _is_two_valued(values: Array) -> bool:
    """Return whether these are flags, or discounts that are zero at an end."""
    top = values.max(initial=0)
    return bool(0 < top <= 1 and ((values == 0) | (values == top)).all())


def _marks_known_ends(flags: Array, ends: Array) -> bool:
    starts = np.append(True, ends[:-1])
    ways = (flags, ends), (flags, starts), (~flags, ends), (~flags, starts), (changes(flags), ends)
    return any(not (marked & ~known).any() for marked, known in ways)
