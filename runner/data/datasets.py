"""The runner's own dataset format: HDF5, with one row per transition and the env's own actions."""

import json
import os
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from runner.data.buffer import Buffer
from runner.data.memory import check_fits
from runner.errors import UsageError
from runner.files import FORMAT_VERSION, check_version, replacing
from runner.spaces import Array, Space, describe, rebuild, row_type

_FORMAT = "runner.dataset"
_CHUNK_BYTES = 1 << 24


def _columns(records: Array, path: str = "") -> dict[str, Array]:
    if records.dtype.names is None:
        return {path: records}
    nested = (_columns(records[name], f"{path}/{name}".lstrip("/")) for name in records.dtype.names)
    return {name: column for part in nested for name, column in part.items()}


def save(path: Path, rows: Array, spaces: tuple[Space, Space], env: dict[str, Any]) -> None:
    """Write rows that are in time order. `env` says which env they came from."""
    with replacing(path) as partial, h5py.File(partial, "w") as file:
        file.attrs.update(format=_FORMAT, format_version=FORMAT_VERSION, env=json.dumps(env))
        for name, space in zip(("observation_space", "action_space"), spaces, strict=True):
            file.attrs[name] = json.dumps(describe(space))
        for name, column in _columns(rows).items():
            file.create_dataset(name, data=column)


def load(path: str | os.PathLike[str]) -> Buffer:
    """Read a dataset into a buffer of exactly its size."""
    source = Path(path).expanduser()
    if not source.is_file():
        raise UsageError(f"There is no dataset at {source}. `python -m runner record` writes one.")
    try:
        with h5py.File(source, "r") as file:
            return _read(file, source)
    except OSError as error:
        raise UsageError(f"{source} is not a whole HDF5 file: {error}") from error


def _read(file: h5py.File, path: Path) -> Buffer:
    if file.attrs.get("format") != _FORMAT:
        raise UsageError(f"{path} is not a dataset that `python -m runner record` wrote.")
    check_version(int(file.attrs["format_version"]), path)
    spaces = [rebuild(json.loads(file.attrs[key])) for key in ("observation_space", "action_space")]
    for name in _columns(np.zeros(0, row_type(*spaces))):
        if name not in file:
            raise UsageError(f"{path} has no field {name}.")
    size = len(file["reward"])
    if not size:
        raise UsageError(f"{path} has no transitions.")
    check_fits(size * row_type(*spaces).itemsize, str(path), "Use a smaller dataset.")
    buffer = Buffer.__new__(Buffer)
    buffer._hold(spaces[0], spaces[1], np.zeros(size, row_type(*spaces)), 1)
    step = max(1, _CHUNK_BYTES // buffer.row_type.itemsize)
    for name, column in _columns(buffer.rows).items():
        if file[name].shape != column.shape:
            raise UsageError(
                f"{path}: {name} has the shape {file[name].shape}, not {column.shape}."
            )
        for start in range(0, size, step):
            chunk = file[name][start : start + step]
            if not np.isfinite(chunk).all():
                row = start + np.argwhere(~np.isfinite(chunk))[0, 0]
                raise UsageError(f"{path}: {name} is not finite in row {row}.")
            column[start : start + step] = chunk
    buffer._added = [size]
    return buffer
