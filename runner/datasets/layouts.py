"""Where a file has each field, and in what order its rows were played."""

from dataclasses import dataclass, field
from typing import Any

from runner.core.spaces import Array, Space
from runner.datasets.array_files import ArrayFile
from runner.datasets.columns import Field, common_length
from runner.datasets.limits import DataError

FIELDS = ("obs", "action", "reward", "terminated", "truncated", "next_obs")


@dataclass
class Layout:
    """Where a file has each field, and how its rows are to be read."""

    kind: str  # runner, tianshou, or named: by the usual names or the user's
    fields: dict[str, Field]  # reward, truncated and next_obs may be absent
    spans: list[slice]  # the file's rows that are in use
    seams: list[int] = field(default_factory=list)  # counted in time order
    spaces: tuple[Space, Space] | None = None
    env: dict[str, Any] | None = None
    scaled_actions: bool = False
    done_flags: bool = False  # `terminated` is set at a time-out too
    order: Array | None = None  # of the spans' rows in time, if it is another
    finals: Array | None = None  # the rows that hold only an episode's last observation
    summary: str = ""  # which columns were taken for what

    @property
    def names(self) -> dict[str, str]:
        """What the file calls each field."""
        return {
            key: column.name.removesuffix(path).rstrip("/")
            for key, columns in self.fields.items()
            for path, column in columns.items()
        }


def fields_named(
    source: ArrayFile, names: tuple[str, ...], prefix: str = "", required: int = len(FIELDS)
) -> dict[str, Field]:
    """Return the fields that have these names. The first `required` must be there."""
    found = [source.field(prefix + name) for name in names]
    for name, columns in zip(names[:required], found, strict=False):
        if not columns:
            raise DataError(f"it has no field {prefix}{name}.")
    return {key: columns for key, columns in zip(FIELDS, found, strict=True) if columns}


def checked_length(source: ArrayFile, fields: dict[str, Field], in_use: int | None = None) -> int:
    """Return the number of rows, unless the columns differ in it or are too large."""
    length, (path, first) = common_length(fields), next(iter(fields["obs"].items()))
    count = length if in_use is None else in_use
    what = f"{count:,} rows of {first.name.removesuffix(path).rstrip('/')}"
    source.check_size([column for each in fields.values() for column in each.values()], what, count)
    return length
