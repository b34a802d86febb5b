"""Looking among a table's unused columns for signs that a row does not lead to the next."""

import logging
import re

import numpy as np

from runner.core.errors import UsageError
from runner.core.spaces import Array
from runner.datasets.episodes import Timeline
from runner.datasets.limits import DataError
from runner.datasets.markers import INDEX
from runner.datasets.roles import Roles, override, plain, unused
from runner.datasets.tables import Table

log = logging.getLogger(__name__)

_CYCLE = re.compile("second|minute|hour|day|week|month|quarter|season|shift|step|phase")


def check_unused(source: Table, roles: Roles, timeline: Timeline, ends: Array) -> None:
    """Object to a column that shows the rows to be out of order, or of several envs in turns."""
    linked = np.flatnonzero(~ends[:-1])
    is_sorted = roles.get("step") or roles.get("time")
    for name in unused(source, roles) if len(linked) else ():
        is_index = bool(INDEX.fullmatch(plain(name).replace("_", " ")))
        ignore = f"If not, add {override('ignore', [*roles.get('ignore', ()), name])}"
        try:
            is_date = source.clock(name) == "date"
            if is_sorted and (is_date or is_index):
                continue
            values = timeline.sorted(source.times(name) if is_date else source.labels(name))
        except (DataError, UsageError):  # it is not needed, so it may hold anything
            continue
        if is_date or is_index:
            # An index that starts again marks an episode's end, which `markers` sees to.
            back = values[linked + 1] < values[linked]
            if back.any() and (is_date or len(np.unique(values)) == len(values)):
                where = source.where(timeline.row(linked[back.argmax()]))
                cure = override("time" if is_date else "step", [name])
                text = f"{name} goes back after {where}. If it is the rows' order, add {cure}. "
                if is_index:
                    raise DataError(text + ignore)
                log.warning(f"{source.path}: {text}{ignore}")
        elif not (roles.get("step") or _CYCLE.search(plain(name))) and _takes_turns(values, linked):
            cure = override("episode", [name, *roles.get("episode", ())])
            log.warning(
                f"{source.path}: the values of {name} take turns from row to row, and each row is "
                f"taken to lead to the next. If they name different envs, add {cure}. {ignore}"
            )


def _takes_turns(values: Array, linked: Array) -> bool:
    """Return whether a few values come round again and again, each about once in a round."""
    kinds, places = np.unique(values, return_inverse=True)
    if not 2 <= len(kinds) <= len(values) / 2:
        return False
    rows = places.argsort(kind="stable")
    waits = np.diff(rows)[np.diff(places[rows]) == 0]
    is_regular = np.mean(abs(waits / len(kinds) - 1) <= 0.5) >= 0.8
    return bool(is_regular and np.mean(places[linked] != places[linked + 1]) >= 0.8)
