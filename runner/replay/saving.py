"""The runner's own HDF5 file: a row per transition, in time order.

A buffer's file also has the group `buffer`, with what it takes to put each row back in its place.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from runner.core.files import FORMAT_VERSION, replacing
from runner.core.memory import block_rows, blocks
from runner.core.spaces import Array, Space
from runner.core.spaces.description import describe
from runner.core.spaces.records import columns_of

FORMAT = "runner.dataset"


@contextmanager
def new_file(path: Path, observation_space: Space, action_space: Space) -> Iterator[h5py.File]:
    """Yield a file that has the format and the spaces. It replaces `path` if the block succeeds."""
    (path := path.expanduser()).parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial, h5py.File(partial, "w") as file:
        file.attrs.update(
            format=FORMAT,
            format_version=FORMAT_VERSION,
            observation_space=json.dumps(describe(observation_space)),
            action_space=json.dumps(describe(action_space)),
        )
        yield file


def write_rows(
    file: h5py.File, row_type: np.dtype[Any], indices: Array, get: Callable[[Array], Array]
) -> None:
    """Write the rows that `get` gives for `indices`, one column for each plain field."""
    none = np.zeros(0, row_type)
    for name, column in columns_of(none).items():
        shape = column.shape[1:]
        image = column.dtype == np.uint8 and len(shape) > 1 and len(indices)
        gzip = {"compression": "gzip", "compression_opts": 1, "chunks": (1, *shape)}
        file.create_dataset(name, (len(indices), *shape), column.dtype, **(gzip if image else {}))
    for block in blocks(len(indices), 8 * block_rows(none)):
        for name, column in columns_of(get(indices[block])).items():
            file[name][block] = column
