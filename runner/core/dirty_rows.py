"""Arrays that say which of their rows are new, so that a checkpoint need not read the others."""

from collections.abc import Hashable
from typing import Any

import numpy as np


class DirtyRows(np.ndarray[Any, Any]):
    """A view of rows that are written in turn, starting over at the first after the last.

    Between two views of one `origin`, only the rows that the difference in `count` stands for have
    changed. A slice or a copy has no origin, and so claims nothing.
    """

    origin: Hashable = None
    count = 0


def with_write_count(array: np.ndarray[Any, Any], origin: Hashable, count: int = 0) -> DirtyRows:
    """Return a view of the array that says how many rows `origin` has written to it."""
    view = array.view(DirtyRows)
    view.origin, view.count = origin, count
    return view
