"""Reading a dataset of any kind that the runner knows."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from runner.core.errors import UsageError
from runner.core.memory import check_fits
from runner.core.spaces.records import as_bytes, row_type
from runner.datasets import episodes, inference, matching, minari_format, roles
from runner.datasets.array_files import ArrayFile, Hdf5File
from runner.datasets.columns import check_shapes, fill
from runner.datasets.dataset import Dataset
from runner.datasets.layouts import Layout
from runner.datasets.limits import DataError
from runner.datasets.matching import Spaces
from runner.datasets.named_format import named_layout
from runner.datasets.opening import opened
from runner.datasets.own_format import is_own, own_env, own_layout
from runner.datasets.tianshou_format import tianshou_layout

log = logging.getLogger(__name__)

_MOST_CHARACTERS = 1500  # of a message, which may quote the file


def load(
    name: str | os.PathLike[str],
    spaces: Spaces | None = None,
    *,
    columns: roles.Columns | None = None,
) -> Dataset:
    """Read a file, a Minari dataset's folder, or a local Minari dataset by its id.

    Given an env's observation and action `spaces`, it checks the data against them and takes them.
    `columns` says which columns or arrays are which, as in {"obs": ["x", "y"], "reward": "gain"}.
    """
    given, path = roles.checked(columns), locate(name)
    with naming(path):
        if folder := minari_format.folder_at(path):
            _refuse_columns(given, "Minari's")
            return minari_format.read(folder, spaces)
        with opened(path) as source:
            return _read(_layout_of(source, given), path, spaces)


def env_of(name: str | os.PathLike[str]) -> dict[str, Any] | None:
    """Return what `load(name).env` would be, without reading the rows."""
    path = locate(name)
    with naming(path):
        if folder := minari_format.folder_at(path):
            return minari_format.env_of(folder)
        if not (os.access(path, os.R_OK) and path.is_file() and h5py.is_hdf5(path)):
            return None
        with opened(path) as source:
            return own_env(source) if isinstance(source, Hdf5File) and is_own(source) else None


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
        text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(error))
        if len(text) > _MOST_CHARACTERS:
            text = f"{text[: _MOST_CHARACTERS // 2]} ... {text[-_MOST_CHARACTERS // 2 :]}"
        raise UsageError(f"{path}: {text}") from error


def _layout_of(source: ArrayFile, given: roles.Roles) -> Layout:
    if isinstance(source, Hdf5File):
        if is_own(source):
            _refuse_columns(given, "the runner's")
            return own_layout(source)
        if "_meta" in source:
            _refuse_columns(given, "Tianshou's")
            return tianshou_layout(source)
    return named_layout(source, given)


def _refuse_columns(given: roles.Roles, owner: str) -> None:
    if given:
        raise DataError(f"it is in {owner} format, whose fields are fixed. Leave out columns.")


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
    copies = 1 if layout.order is None else 2
    check_fits(copies * length * record.itemsize, what, "Use a smaller dataset.")
    rows = np.zeros(length, record)
    fill(rows, fields, layout.spans)
    if layout.order is not None:
        rows = as_bytes(rows)[layout.order].view(record)

    if layout.done_flags:
        rows["truncated"] &= rows["terminated"]
        rows["terminated"] &= ~rows["truncated"]
    seams = np.array(layout.seams, np.int64)
    if "next_obs" not in fields:
        rows, seams = episodes.link(rows, seams, layout.finals)
    if not len(rows):
        raise DataError("it has no transitions.")

    if layout.scaled_actions:
        matching.unscale_actions(rows, spaces[1])
    if not (wanted or layout.spaces):
        spaces = inference.by_values(rows, spaces, fields)
    else:
        matching.check_choices(rows, spaces, names, cure)
    column = max(fields["action"].values(), key=lambda each: each.reach)
    if layout.spaces and not wanted:
        matching.note_stray_actions(rows, spaces[1], names["action"], str(path), column.reach)
    if wanted:
        if layout.kind == "tianshou":
            matching.unscale_tianshou_actions(rows, spaces[1], column, str(path))
        trusted = layout.kind != "named"
        matching.fit_actions(
            rows, spaces[1], names["action"], str(path), trusted=trusted, reach=column.reach
        )
    data = Dataset(*spaces, rows, seams=seams, name=str(path), env=layout.env)
    if layout.summary:
        text = f"{path.name}: {len(rows):,} transitions. {layout.summary}."
        log.info("".join(filter(str.isprintable, text)))
        if not wanted:
            log.info(f"Its actions are taken to be in {spaces[1]}. env= would say for sure.")
    return data
