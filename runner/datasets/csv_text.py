"""Finding the table in a CSV file, as people and spreadsheets save it."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from runner.datasets.limits import DataError

_SEPARATORS = ",;\t|"
_HEAD_ROWS = 100  # in which the header is looked for
_MOST_COLUMNS = 100_000
_NAME = re.compile(r"[#\s\"']*[^\W\d]")
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*")


class CsvText:
    """A CSV file's `header`, and its `cells`: a column of trimmed text for each name."""

    def __init__(self, content: bytes) -> None:
        # Bytes of another encoding stay distinct, and can only be in names and labels.
        text = content.decode(json.detect_encoding(content), "backslashreplace")
        if "\0" in text:
            raise DataError(
                "it is neither HDF5, .npz, Parquet nor CSV, or it is damaged: it has zero bytes "
                "among its text."
            )
        self._content = text.encode()
        declared = re.match(r'"?sep=([ -~\t])"?\s', text, re.IGNORECASE)
        del text
        choices = [self._find_header(each) for each in (declared[1] if declared else _SEPARATORS)]
        (_, names), self.separator, self._above, self.header = max(choices, key=lambda c: c[0])
        if names < 2:
            raise DataError(
                "it is neither HDF5, .npz nor Parquet, and has no row of column names as a CSV "
                "file would. Put one first, such as: obs_0,obs_1,action,reward,terminated"
            )
        if len(self.header) > _MOST_COLUMNS:
            raise DataError(f"it has over {_MOST_COLUMNS:,} columns. Save it as HDF5 or .npz.")
        for line, cells in self._records(self.separator):
            if line >= self._above:
                break
            if sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > max(2, len(cells) / 2):
                raise DataError(
                    f"line {line} has numbers, and comes before the column names in line "
                    f"{self._above}. Keep one table in the file, with its names on top."
                )
        self.cells = self._read_cells()

    def _lines(self) -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(self._content), "utf-8", newline="")

    def _records(self, separator: str) -> Iterator[tuple[int, list[str]]]:
        """Yield the rows that have any text, each with the number of its last line."""
        reader = csv.reader(self._lines(), delimiter=separator)
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield reader.line_num, cells
        except csv.Error as error:
            if separator == getattr(self, "separator", None):
                raise DataError(
                    f"a cell is too long in line {reader.line_num} ({error}). Close its quotes, "
                    "or save the table as Parquet."
                ) from error

    def _find_header(self, separator: str) -> tuple[tuple[bool, int], str, int, list[str]]:
        """The header is the first row with the most names. Titles and rows of data have fewer."""
        head = list(itertools.islice(self._records(separator), _HEAD_ROWS))
        counts = [len({cell for cell in cells if _NAME.match(cell)}) for _, cells in head]
        if not head:
            return (False, 0), separator, 0, []
        place = counts.index(max(counts))
        line, names = head[place]
        below = next((cells for _, cells in head[place + 1 :] if not _is_remark(cells[0])), names)
        # Some programs end only the header, or only the data, with a separator.
        fits = not any(map(str.strip, names[len(below) :] + below[len(names) :]))
        if fits:
            names = (names + [""] * len(below))[: len(below)]
        names = [name.strip().strip('"').removeprefix("#").strip() for name in names]
        return (fits and counts[place] > 1, counts[place]), separator, line, names

    def _read_cells(self) -> list[Any]:
        start = sum(len(line.encode()) for line in itertools.islice(self._lines(), self._above))
        keys, ragged = [str(n) for n in range(len(self.header))], []
        if not self._content[start : start + 1]:
            raise DataError("it has no transitions.")

        def judge(row: Any) -> str:
            if _is_remark(row.text) or not row.text.replace(self.separator, "").strip():
                return "skip"
            ragged.append(row)
            return "error"

        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(self._content)[start:],
                pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=1 << 24),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator, newlines_in_values=True, invalid_row_handler=judge
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
            )
        except pa.ArrowInvalid as error:
            if not ragged:
                raise
            line = next((n for n, cells in self._rows() if len(cells) != len(keys)), "?")
            raise DataError(
                f"line {line} has {ragged[0].actual_columns} cells, and the header in line "
                f"{self._above} has {len(keys)}: {ragged[0].text[:80]!r}. Give each row a cell for "
                f"every column, and put quotes around a cell that holds a {self.separator!r}."
            ) from error
        cells = [pc.utf8_trim_whitespace(column) for column in table.columns]
        filled = pc.not_equal(cells[0], "")
        for column in cells[1:] if not pc.all(filled).as_py() else ():
            filled = pc.or_(filled, pc.not_equal(column, ""))
        return cells if pc.all(filled).as_py() else [column.filter(filled) for column in cells]

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        for line, cells in self._records(self.separator):
            if line > self._above and (len(cells) == len(self.header) or not _is_remark(cells[0])):
                yield line, cells

    def line_of(self, row: int) -> int:
        """Return the line on which a row of `cells` ends. It reads the file again."""
        return next(itertools.islice(self._rows(), row, None), (self._above + row + 1,))[0]


def _is_remark(line: str) -> bool:
    return line.startswith(("# ", "```"))
