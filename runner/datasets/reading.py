"""Reading a dataset of any kind that the runner knows."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from runner.core.errors import UsageError
from runner.core.memory import block_rows, blocks, check_fits
from runner.core.spaces import Array
from runner.core.spaces.records import as_bytes, row_type
from runner.datasets import inference, matching, minari_format
from runner.datasets.columns import DataError, check_shapes, fill, opened
from runner.datasets.dataset import Dataset
from runner.datasets.layouts import Layout, layout_of
from runner.datasets.matching import Spaces

log = logging.getLogger(__name__)


def load(name: str | os.PathLike[str], spaces: Spaces | None = None) -> Dataset:
    """Read a file, a Minari dataset's folder, or a local Minari dataset by its id.

    Given an env's observation and action `spaces`, it checks the data against them and takes them.
    """
    path = locate(name)
    with naming(path):
        if folder := minari_format.folder_at(path):
            return minari_format.read(folder, spaces)
        with opened(path) as source:
            return _read(layout_of(source, path), path, spaces)


def env_of(name: str | os.PathLike[str]) -> dict[str, Any] | None:
    """Return what `load(name).env` would be, without reading the rows."""
    path = locate(name)
    with naming(path):
        if folder := minari_format.folder_at(path):
            return minari_format.env_of(folder)
        with opened(path) as source:
            return layout_of(source, path).env


def locate(name: str | os.PathLike[str]) -> Path:
    """Return the full path of a dataset's file, folder or Minari id."""
    path = Path(name).expanduser().absolute()
    if path.exists():
        return path
    if minari_format.is_id(str(name)):
        return minari_format.find(str(name))
    raise UsageError(f"There is no dataset at {path}. `python -m runner record` writes one.")


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turn a DataError inside the block into a UsageError that names the file."""
    try:
        yield
    except DataError as error:
        raise UsageError(f"{path}: {error}") from error


def _read(layout: Layout, path: Path, wanted: Spaces | None) -> Dataset:
    fields, cure = layout.fields, matching.cure_for(wanted) if wanted else ""
    if wanted and layout.spaces:
        matching.check_declared(layout.spaces, wanted)
    spaces = wanted or layout.spaces or inference.by_shape(fields)
    record, length = row_type(*spaces), sum(span.stop - span.start for span in layout.spans)
    check_shapes(fields, record, cure)
    names = {
        key: name for key, name in layout.names.items() if key in ("obs", "action", "next_obs")
    }
    what = f"{path}, with {length:,} rows of {names['obs']},"
    check_fits(length * record.itemsize, what, "Use a smaller dataset.")
    rows = np.zeros(length, record)
    fill(rows, fields, layout.spans)

    if layout.done_flags:
        rows["truncated"] &= rows["terminated"]
        rows["terminated"] &= ~rows["truncated"]
    if layout.kind == "d4rl":
        if "truncated" not in fields and "next_obs" not in fields:
            log.warning(
                f"{path} has neither time-outs nor next observations. If an episode ended at a "
                "time limit, its last row leads to the next episode's first observation."
            )
        rows["truncated"][-1:] |= ~rows["terminated"][-1:]
    seams = np.array(layout.seams, np.int64)
    if "next_obs" not in fields:
        rows, seams = _link(rows, seams)
    if not len(rows):
        raise DataError("it has no transitions.")

    if layout.scaled_actions:
        matching.unscale_actions(rows, spaces[1])
    if not (wanted or layout.spaces):
        spaces = inference.by_values(rows, spaces, fields)
    else:
        matching.check_choices(rows, spaces, names, cure)
    if wanted:
        column = max(fields["action"].values(), key=lambda each: each.reach)
        if layout.kind == "tianshou":
            matching.unscale_tianshou_actions(rows, spaces[1], column, str(path))
        trusted = layout.kind != "d4rl"
        matching.fit_actions(
            rows, spaces[1], names["action"], str(path), trusted=trusted, reach=column.reach
        )
    return Dataset(*spaces, rows, seams=seams, name=str(path), env=layout.env)


def _link(rows: Array, seams: Array) -> tuple[Array, Array]:
    """Take each row's next_obs from the row after it, in place.

    A row that ends an episode has none. If it is terminal, nothing is learned from its next_obs,
    so its own obs stands in. Any other is dropped, and the row before it ends the episode.
    """
    terminated, truncated = rows["terminated"].copy(), rows["truncated"].copy()
    ends = terminated | truncated
    ends[seams] = True
    kept = terminated | ~ends
    rows["truncated"][:-1] |= (truncated & ~kept)[1:] & ~ends[:-1]
    done, records = 0, as_bytes(rows)
    for block in blocks(len(rows), block_rows(rows)):
        places = block.start + np.flatnonzero(kept[block])
        linked = records.take(places).view(rows.dtype)
        linked["next_obs"] = records.take(places + ~ends[places]).view(rows.dtype)["obs"]
        records[done : done + len(places)] = as_bytes(linked)
        done += len(places)
    moved = seams - np.flatnonzero(~kept).searchsorted(seams, side="right")
    return rows[:done], moved[moved >= 0]
