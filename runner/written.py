"""Arrays that say which of their rows are new, so that a checkpoint need not read the others."""

from collections.abc import Hashable
from typing import Any

import numpy as np


class Written(np.ndarray[Any, Any]):
    """A view of rows that are written in turn, starting over at the first after the last.

    Between two views of one `origin`, only the rows that the difference in `count` stands for have
    changed. A slice or a copy has no origin, and so claims nothing.
    """

    origin: Hashable = None
    count = 0


def written(array: np.ndarray[Any, Any], origin: Hashable, count: int = 0) -> Written:
    view = array.view(Written)
    view.origin, view.count = origin, count
    return view
