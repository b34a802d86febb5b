"""Writing a study as the kind of file that an extension names."""

from pathlib import Path

from runner.analysis.report import table
from runner.analysis.report.study import Study
from runner.errors import UsageError
from runner.files import replacing

_MAKER = "runner report"
# What each kind of file holds if a report wrote it.
_MARKS = {
    ".csv": ",".join(table.CSV_HEADINGS),
    ".md": table.MARKDOWN_HEADING,
    **dict.fromkeys((".html", ".png", ".svg", ".pdf"), _MAKER),
}


def check_output(path: Path) -> None:
    """An earlier report may be replaced, and no other file."""
    suffix = path.suffix.lower()
    if suffix not in _MARKS:
        raise UsageError(f"{path}: a report's name ends in {', '.join(sorted(_MARKS))}.")
    if path.exists():
        content, mark = path.read_bytes() if path.is_file() else b"", _MARKS[suffix].encode()
        if not (content.startswith(mark) if suffix in (".csv", ".md") else mark in content):
            raise UsageError(f"{path} exists, and is not a report. Choose another name.")


def write(study: Study, path: Path) -> None:
    kind = path.suffix.lower().removeprefix(".")
    if kind == "csv":
        content = table.as_csv(study).encode()
    elif kind == "md":
        content = table.as_markdown(study).encode(errors="replace")
    elif kind == "html":
        from runner.analysis.report.page import as_page

        content = as_page(study, _MAKER).encode(errors="replace")
    else:
        from runner.analysis.report.figure import as_figure

        content = as_figure(study, kind, _MAKER)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            partial.write_bytes(content)
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error}") from error
