"""The layout of the runner's own HDF5 file."""

import json
from typing import Any

import numpy as np

from runner.core.errors import UsageError
from runner.core.files import check_version
from runner.core.spaces import Space
from runner.core.spaces.description import rebuild
from runner.core.spaces.records import row_type
from runner.datasets.array_files import ArrayFile, Hdf5File
from runner.datasets.layouts import FIELDS, Layout, checked_length, fields_named
from runner.datasets.limits import DataError, check_described
from runner.replay.saving import FORMAT


def is_own(source: ArrayFile) -> bool:
    """Return whether the runner has written the file."""
    return isinstance(source, Hdf5File) and str(source.file.attrs.get("format")) == FORMAT


def own_layout(source: Hdf5File) -> Layout:
    """Return the layout of a file that the runner has written."""
    about, env = source.file.attrs, own_env(source)
    fields = fields_named(source, FIELDS)
    length = checked_length(source, fields)
    seams = source.numbers("seams", np.int64).tolist() if "seams" in source else []
    if not all(0 <= seam < length for seam in seams):
        raise DataError(f"seams names rows beyond the {length:,} that it has.")
    spaces = _space(about, "observation_space"), _space(about, "action_space")
    check_storable(spaces)
    scaled = bool(about["scaled_actions"])
    return Layout("runner", fields, [slice(0, length)], seams, spaces, env, scaled)


def own_env(source: Hdf5File) -> dict[str, Any] | None:
    """Return the `env` and `wrapper` sections that the file has, if any."""
    check_version(int(source.file.attrs["format_version"]), source.path)
    return checked_env(json.loads(source.file.attrs["env"]))


def checked_env(named: Any) -> dict[str, Any] | None:
    """Return what a dataset says of its env, unless it lacks the form of a config's sections."""
    if not named:
        return None
    env = named.get("env") if isinstance(named, dict) else None
    if not (
        isinstance(env, dict)
        and "id" in env
        and isinstance(env.get("kwargs"), dict | None)
        and isinstance(named.get("wrapper"), dict | list | None)
    ):
        raise DataError("its description of the env is damaged. Copy it again.")
    return dict(named)


def check_storable(spaces: tuple[Space, Space]) -> None:
    """Refuse declared spaces that no row can hold."""
    try:
        row_type(*spaces)
    except UsageError as error:
        raise DataError(f"the runner cannot store values of its spaces, {spaces}.") from error


def _space(about: Any, key: str) -> Space:
    check_described(key, description := json.loads(about[key]))
    try:
        return rebuild(description)
    except (AssertionError, AttributeError) as error:  # Gymnasium asserts its arguments
        raise DataError(f"its {key} is damaged ({error}). Copy it again.") from error
