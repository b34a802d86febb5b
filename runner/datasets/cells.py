"""Reading text as numbers, lists of numbers and times. What could be two values is refused."""

import re
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from runner.core.spaces import Array

# Spreadsheets write a boolean in their user's language.
_TRUE = "true|t|yes|y|wahr|vrai|verdadero|verdadeiro|vero|waar"
_FALSE = "false|f|no|n|falsch|faux|falso|onwaar"  # codespell:ignore
_MISSING = r"(?i)^(|na|n/a|#n/a|nan|<na>|none|null)$"
_SPACE = " \u00a0\u202f'\u2019"  # between thousands
_LIST = r"(?s)^(\[.*\]|\(.*, .*\))$"


def _number_with(mark: str) -> str:
    other = "," if mark == "." else "."
    whole = rf"\d+|[1-9]\d{{0,2}}([{other}{_SPACE}]\d{{3}})+"
    return rf"^[-+\x{{2212}}]?(({whole})([{mark}]\d*)?|[{mark}]\d+)([eE][-+\x{{2212}}]?\d+)?$"


class CellError(Exception):
    """A cell that cannot be read. The reason follows its text."""

    def __init__(self, row: int, reason: str) -> None:
        super().__init__(row, reason)
        self.row, self.reason = row, reason


def _matching(cells: Any, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(cells, pattern))


def decimal_marks(columns: Iterable[Any]) -> set[str]:
    """Return each of . and , that some cell can only have as its decimal mark."""
    found = set()
    for cells in columns:
        point, comma = (_matching(cells, _number_with(mark)) for mark in ".,")
        found |= {mark for mark, only in ((".", point > comma), (",", comma > point)) if only.any()}
    return found


def numbers(cells: Any, usual_marks: Callable[[], set[str]]) -> Array:
    """Return the cells as floats, with NaN for those that are missing. Lists get a second axis.

    `usual_marks` gives the file's decimal marks, for a column whose own cells do not tell.
    """
    try:
        plain = np.array(pc.cast(cells, pa.float64()))
        if pc.any(pc.match_substring_regex(cells, r"\.(\d{0,2}|\d{4,})$|^-?0\.")).as_py():
            return plain
        if not pc.any(pc.match_substring(cells, ".")).as_py():
            return plain
    except pa.ArrowInvalid:
        if pc.any(pc.match_substring_regex(cells, _LIST)).as_py():
            return _lists(cells)
    values = np.full(len(cells), np.nan)
    true, false = (_matching(cells, f"(?i)^({words})$") for words in (_TRUE, _FALSE))
    values[true], values[false] = 1, 0
    point, comma = (_matching(cells, _number_with(mark)) for mark in ".,")
    if not (known := true | false | point | comma | _matching(cells, _MISSING)).all():
        raise CellError(int(known.argmin()), "which is not a number. Write a plain number there")
    if (point > comma).any() and (comma > point).any():
        rarer = min(point > comma, comma > point, key=np.sum)
        raise CellError(
            int(rarer.argmax()),
            "and other cells have another decimal mark. Use the same one in all",
        )
    marks = {"."} if (point > comma).any() else {","} if (comma > point).any() else set()
    if not marks and (unsure := point & _matching(cells, "[.,]")).any():
        marks = usual_marks()
        if len(marks) != 1:
            raise CellError(
                int(unsure.argmax()),
                "whose mark may be a decimal one or stand between thousands. Save the numbers "
                "without thousands separators, or with another count of decimals than three",
            )
    grouping = "." if marks == {","} else ","
    digits = pc.replace_substring_regex(cells.filter(point | comma), f"[{grouping}{_SPACE}]", "")
    digits = pc.replace_substring(pc.replace_substring(digits, ",", "."), "\u2212", "-")
    values[point | comma] = np.asarray(pc.cast(digits, pa.float64()))
    return values


def _lists(cells: Any) -> Array:
    """Read cells such as [0.5, 1] or [0.5 1. ], as Python and NumPy print them."""
    given = _matching(cells, _LIST)
    if not (known := given | _matching(cells, _MISSING)).all():
        raise CellError(int(known.argmin()), "and other cells have a list. Write one there")
    # NumPy 2 prints a list of its scalars as [np.float32(0.5)].
    bare = pc.replace_substring_regex(cells.filter(given), r"np\.\w+\(|[\[\]()]|,(\s|$)", " ")
    # Commas part the numbers only where nothing else does. [0,5; 1,5] is refused below.
    spaced = pc.match_substring_regex(pc.utf8_trim_whitespace(bare), r"\s")
    bare = pc.if_else(spaced, bare, pc.replace_substring(bare, ",", " "))
    items = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(bare))
    rows, sizes = np.flatnonzero(given), np.asarray(pc.list_value_length(items))
    if (other := sizes != sizes[0]).any():
        reason = f"and the first list has {sizes[0]} numbers. Give all the same length"
        raise CellError(int(rows[other.argmax()]), reason)
    flat = pc.list_flatten(items)
    try:
        if (commas := _matching(flat, ",")).any():
            raise CellError(int(commas.argmax()), "")
        found = numbers(flat, lambda: {"."})
    except CellError as error:
        reason = "which is not a list of numbers. Write each in full, with a decimal point"
        raise CellError(int(rows[error.row // sizes[0]]), reason) from None
    if len(cells) * int(sizes[0]) > 100 * (len(cells) + found.size):
        raise CellError(int(given.argmin()), "as nearly all rows do. Fill them in")
    values = np.full((len(cells), sizes[0]), np.nan)
    values[given] = found.reshape(len(rows), -1)
    return values


def dates(cells: Any) -> Array:
    """Return dates or times of day as seconds. Day and month may be in either order."""
    import pandas as pd
    from pandas.tseries.api import guess_datetime_format

    texts, first = pd.Series(cells.to_pylist()), cells[0].as_py()[:100]
    if re.fullmatch(r"\d+:\d\d(:\d\d(\.\d+)?)?", first):
        whole = texts.where(texts.str.count(":") != 1, texts + ":00")
        readings = [pd.to_timedelta(whole, errors="coerce")]
    else:
        formats = ["ISO8601"]
        if not re.match(r"\d{4}-", first):
            with warnings.catch_warnings(action="ignore"):  # of the order that it was not asked for
                guesses = [guess_datetime_format(first, dayfirst=day) for day in (True, False)]
            formats = [each for each in dict.fromkeys(guesses) if each] or formats
        parsed = (pd.to_datetime(texts, format=f, utc=True, errors="coerce") for f in formats)
        readings = [each - each.min() if each.notna().any() else each - each for each in parsed]
    seconds = [each.dt.total_seconds().to_numpy(float, na_value=np.nan) for each in readings]
    complete = [each for each in seconds if not np.isnan(each).any()]
    cure = "Write times as numbers, or as 2030-12-31 23:59:59"
    if not complete:
        row = max(int(np.isnan(each).argmax()) for each in seconds)
        raise CellError(row, f"which is not a time. {cure}")
    one, other = (complete[n].argsort(kind="stable") for n in (0, -1))
    if (differ := one != other).any():
        raise CellError(int(one[differ.argmax()]), f"whose day may be its month. {cure}")
    shortest: Array = min(complete, key=np.ptp)  # days in a row, and not the first of each month
    return shortest
