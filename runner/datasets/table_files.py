"""CSV and Parquet files, read through PyArrow."""

import functools
import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from runner.core.memory import check_fits
from runner.core.spaces import Array
from runner.datasets import cells
from runner.datasets.array_files import Clock
from runner.datasets.csv_text import CsvText
from runner.datasets.limits import DataError, check_packing, check_row
from runner.datasets.tables import Table

_CSV_MEMORY = 6  # times the file's size
_SECONDS = {"D": 86_400.0, "s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}


@contextmanager
def open_table(path: Path, *, parquet: bool) -> Iterator[Table]:
    """Open a Parquet or CSV file."""
    try:
        with path.open("rb") as file:
            if parquet:
                yield ParquetFile(path, file)
            else:
                check_fits(_CSV_MEMORY * path.stat().st_size, str(path), "Save it as Parquet.")
                yield CsvFile(path, CsvText(file.read()))
    except pa.ArrowException as error:
        raise DataError(f"it is cut off or damaged ({str(error)[:200]}). Copy it again.") from error


class _ArrowTable(Table):
    """A table whose columns are Arrow's arrays, of numbers or of text."""

    def __init__(self, path: Path, header: Sequence[str]) -> None:
        super().__init__(path, header)
        self._repeated = {name for name, count in Counter(header).items() if count > 1}

    @abstractmethod
    def _stored(self, name: str) -> Any:
        """Return a column as the file has it."""

    def _usual_marks(self) -> set[str]:
        return {"."}

    def _arrow(self, name: str) -> Any:
        if name in self._repeated:
            raise DataError(f"it has several columns named {name}. Rename all but one.")
        return self._stored(name)

    def _parsed(self, name: str, parse: Callable[[Any], Array]) -> Array:
        """Read a column of text. Parquet's comes as its distinct values, which may be long."""
        texts, places = self._arrow(name), None
        if pa.types.is_dictionary(texts.type):
            places = np.asarray(texts.indices.cast(pa.int64()).fill_null(len(texts.dictionary)))
            try:
                texts = pa.concat_arrays([texts.dictionary.cast(pa.string()), pa.array([""])])
            except pa.ArrowInvalid:
                raise DataError(
                    f"{name} holds bytes and not numbers. Save it as numbers."
                ) from None
            used, places = np.unique(places, return_inverse=True)
            texts = pc.utf8_trim_whitespace(texts.take(used))
        try:
            values = parse(texts)
        except cells.CellError as error:
            row = error.row if places is None else int((places == error.row).argmax())
            text = texts[error.row].as_py()
            shown = repr(text if len(text) <= 60 else f"{text[:57]}...")
            raise DataError(f"{name} has {shown} in {self.where(row)}, {error.reason}.") from None
        if places is None:
            return values
        check_packing(len(places) * values[:1].nbytes, self.size, name)
        return np.take(values, places, 0)

    def _is_text(self, name: str) -> bool:
        kind = self._arrow(name).type
        return bool(pa.types.is_string(kind) or pa.types.is_dictionary(kind))

    def _read(self, name: str) -> Array:
        if self._is_text(name):
            return self._parsed(name, lambda texts: cells.numbers(texts, self._usual_marks))
        return self._dense(name, self._arrow(name))

    def _dense(self, name: str, column: Any) -> Array:
        if isinstance(column.type, pa.BaseExtensionType):
            values = self._dense(name, column.storage)
            if isinstance(column.type, pa.FixedShapeTensorType) and not column.type.permutation:
                return values.reshape(len(column), *column.type.shape)
            return values
        kind = column.type
        if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
            given = np.asarray(column.is_valid())
            sizes = np.asarray(pc.list_value_length(column).drop_null())
            if len(sizes) and (other := sizes != sizes[0]).any():
                raise DataError(
                    f"{name} has lists of {sizes[0]} numbers, and of {sizes[other.argmax()]}. "
                    "Give all the same length."
                )
            inner = self._dense(name, column.flatten())
            shape = (int(sizes[0]) if len(sizes) else 1, *inner.shape[1:])
            check_row(name, shape)
            if given.all():
                return inner.reshape(len(column), *shape)
            check_packing(8 * len(column) * int(np.prod(shape)), self.size, name)
            values = np.full((len(column), *shape), np.nan)
            values[given] = inner.reshape(len(sizes), *shape)
            return values
        checks = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean
        if not any(check(kind) for check in (*checks, pa.types.is_decimal, pa.types.is_null)):
            raise DataError(f"{name} holds {str(kind)[:60]} and not numbers. Save it as numbers.")
        if column.null_count or not any(check(kind) for check in checks):
            self.were_whole |= {name} if not pa.types.is_floating(kind) else set()
            column = column.cast(pa.float64(), safe=False)
        return np.asarray(column)

    def labels(self, name: str) -> Array:
        if self._is_text(name):
            return self._parsed(name, _labels)
        column = self._arrow(name)
        if column.null_count:
            raise self.missing(name, np.asarray(column.is_null()))
        if pa.types.is_temporal(column.type):
            return self.times(name)
        if pa.types.is_fixed_size_binary(getattr(column, "storage", column).type):  # a UUID
            return np.asarray(getattr(column, "storage", column).dictionary_encode().indices)
        return self.numbers(name)

    def times(self, name: str) -> Array:
        if self._is_text(name):
            return self._parsed(name, self._times)
        column = self._arrow(name)
        if column.null_count:
            raise self.missing(name, np.asarray(column.is_null()))
        if not pa.types.is_temporal(column.type):
            return self.numbers(name)
        return np.asarray(column.view(pa.int32() if column.type.bit_width == 32 else pa.int64()))

    def clock(self, name: str) -> Clock | None:
        column = self._arrow(name)
        if not self._is_text(name):
            is_date = pa.types.is_date(column.type) or pa.types.is_timestamp(column.type)
            return "date" if is_date else "time of day" if pa.types.is_time(column.type) else None
        first = str(column[0].as_py())[:100].strip() if len(column) else ""
        if re.search(r"\d[-/.]\w+[-/.]\d|\d{4}\b.*:|^\d+ [A-Za-z]{3,} \d{4}", first):
            return "date"
        return "time of day" if re.match(r"\d+:\d\d", first) else None

    def seconds(self, name: str) -> Array:
        if self._is_text(name):
            return self.times(name)
        column = self._arrow(name)
        unit = getattr(column.type, "unit", "D" if column.type.bit_width == 32 else "ms")
        return self.times(name) * _SECONDS[unit]

    def _times(self, texts: Any) -> Array:
        if len(texts) and re.search(r"(?i):|\d[-/.]\w+[-/.]\d|[a-z]{3}", texts[0].as_py()[:100]):
            return cells.dates(texts)
        values = cells.numbers(texts, self._usual_marks)
        if values.ndim > 1 or not np.isfinite(values).all():
            row = np.isfinite(values).argmin() if values.ndim == 1 else 0
            raise cells.CellError(int(row), "which is not a step or a time. Fill it in")
        return values


def _labels(texts: Any) -> Array:
    """Return numbers that are in the order of the ids, and equal where these are."""
    for pattern, reason in (
        ("^$", "and every row needs its episode. Fill it in"),
        (r"^\d[.,]\d{1,5}E\+[1-9]\d$", "which a spreadsheet has rounded. Save the ids as text"),
    ):
        if (found := np.asarray(pc.match_substring_regex(texts, pattern))).any():
            raise cells.CellError(int(found.argmax()), reason)
    if pc.all(pc.match_substring_regex(texts, r"^-?(0|[1-9]\d{0,14})(\.0)?$")).as_py():
        return np.asarray(texts.cast(pa.float64())).astype(np.int64)
    return np.asarray(pc.rank(texts, tiebreaker="dense")).astype(np.int64)


class CsvFile(_ArrowTable):
    """The columns of a CSV file. It has no types, so whole numbers are told by their values."""

    typed = has_groups = False

    def __init__(self, path: Path, text: CsvText) -> None:
        named = [
            (name or f"unnamed_{place}", column)
            for place, (name, column) in enumerate(zip(text.header, text.cells, strict=True))
            if name or pc.any(pc.not_equal(column, "")).as_py()
        ]
        super().__init__(path, [name for name, _ in named])
        self._text, self._cells = text, dict(named)

    def _stored(self, name: str) -> Any:
        return self._cells[name]

    @functools.cached_property
    def _marks(self) -> set[str]:
        return cells.decimal_marks(self._text.cells)

    def _usual_marks(self) -> set[str]:
        if self._marks or self._text.separator == ";":
            # Between commas, a comma in some other column is more likely part of a list.
            return {"."} if "." in self._marks and self._text.separator == "," else self._marks
        quoted = (pc.match_substring_regex(each, r"^-?\d+,\d{3}$") for each in self._text.cells)
        return set() if any(pc.any(each).as_py() for each in quoted) else {"."}

    def where(self, row: int) -> str:
        return f"line {self._text.line_of(row)}"


class ParquetFile(_ArrowTable):
    """The columns of a Parquet file. A struct's are named as obs/goal."""

    def __init__(self, path: Path, file: Any) -> None:
        about = pyarrow.parquet.read_metadata(file)
        leaves = [about.schema.column(n) for n in range(about.num_columns)]
        texts = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"]
        self._file = pyarrow.parquet.ParquetFile(file, metadata=about, read_dictionary=texts)
        self._paths = {"/".join(p): p for f in self._file.schema_arrow for p in _paths_in(f)}
        super().__init__(path, ["/".join(p) for f in self._file.schema_arrow for p in _paths_in(f)])
        self._top: dict[str, Any] = {}
        groups = [about.row_group(n) for n in range(about.num_row_groups)]
        rows = max(about.num_rows, sum(abs(group.num_rows) for group in groups))
        nbytes = 0
        for number, leaf in enumerate(leaves):
            chunks = [group.column(number) for group in groups]
            width = {"BOOLEAN": 1, "DOUBLE": 8, "INT64": 8}.get(leaf.physical_type, 4)
            count = max(rows, sum(abs(chunk.num_values) for chunk in chunks))
            packed = sum(abs(chunk.total_uncompressed_size) for chunk in chunks)
            nbytes += max(count * max(width, leaf.length), packed)
        check_packing(nbytes, self.size, f"{rows:,} rows")
        check_fits(nbytes, f"{path}, with {rows:,} rows,", "Use a smaller dataset.")

    def _stored(self, name: str) -> Any:
        top, *below = self._paths[name]
        if top not in self._top:
            column = self._file.read([top], use_threads=False).column(top)
            column.validate(full=True)
            self._top[top] = column.combine_chunks()
        column = self._top[top]
        for key in below:
            column = pc.struct_field(column, [key])
        if pa.types.is_dictionary(column.type) and pa.types.is_primitive(column.type.value_type):
            return column.dictionary_decode()
        return column


def _paths_in(field: Any) -> list[tuple[str, ...]]:
    if not pa.types.is_struct(field.type):
        return [(field.name,)]
    return [(field.name, *path) for part in field.type for path in _paths_in(part)]
