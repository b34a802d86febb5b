"""Writing a report as the kind of file that an extension names."""

from pathlib import Path

from runner.core.errors import UsageError, require
from runner.core.files import replacing
from runner.report import formats, table
from runner.report.evaluated import Scores
from runner.report.grouping import Report
from runner.report.sources import read_folders

_MAKER = "runner report"
# What a table's file starts with if a report wrote it. The other kinds name their maker inside.
_STARTS = {
    ".csv": (",".join(table.TESTS_CSV[:-1]), ",".join(table.SCORES_CSV)),
    ".md": tuple(f"| {' | '.join(each)} |" for each in (table.TESTS_START, table.SCORES_START)),
    ".tex": (f"% Written by {_MAKER}.",),
}
TABLES = tuple(_STARTS)
_KINDS = (*TABLES, ".html", ".png", ".svg", ".pdf")


def check_output(path: Path) -> None:
    """Refuse an unknown extension, and a file that exists and is no earlier report."""
    suffix = path.suffix.lower()
    if suffix not in _KINDS:
        raise UsageError(f"{path}: a report's name ends in {', '.join(sorted(_KINDS))}.")
    if suffix == ".html":
        require("plotly", "report", "A report as a page")
    if path.exists():
        content = path.read_bytes() if path.is_file() else b""
        starts = tuple(each.encode() for each in _STARTS.get(suffix, ()))
        if not (content.startswith(starts) if starts else _MAKER.encode() in content):
            raise UsageError(f"{path} exists, and is not a report. Choose another name.")


def write(
    report: Report, path: Path, scores: Scores | None = None, *, caption: bool = True
) -> None:
    """Write the report as the kind of file that the path's extension names.

    A file that holds one table gets that of the `scores`, if they are given.
    """
    suffix = path.suffix.lower()
    if suffix in TABLES:
        shown = table.of_scores(scores) if scores else table.of_tests(report)
        if suffix == ".tex":
            text = formats.as_latex(shown, _MAKER)
        else:
            text = formats.as_csv(shown) if suffix == ".csv" else formats.as_markdown(shown)
        content = text.encode(errors="replace")
    elif suffix == ".html":
        from runner.report.page import as_page

        content = as_page(report, scores or Scores(report), _MAKER).encode(errors="replace")
    else:
        from runner.report.figure import as_figure

        content = as_figure(report, suffix.removeprefix("."), _MAKER, caption=caption)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            partial.write_bytes(content)
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error}") from error


def write_report(runs: list[Path], output: Path) -> None:
    """Report on runs, sweeps or folders above them. The extension of `output` picks its kind."""
    write(Report(read_folders(runs, page=output.suffix.lower() == ".html")), output)
