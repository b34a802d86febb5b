"""Show the settings, package versions and git commits in which two runs differ."""

import json

from runner.cli import arguments
from runner.launch.saved import SavedRun
from runner.report.run_diff import Difference, differences, unknowns
from runner.runs.listing import ABSENT
from runner.terminal import plain


def main(words: list[str]) -> int:
    """Run `diff`, and return its exit status."""
    parser = arguments.Parser("diff", __doc__)
    parser.add_argument("runs", nargs=2, metavar="RUN", help="a folder, checkpoint or MLflow id")
    first, second = map(SavedRun.find, parser.parse_args(words).runs)
    rows = list(map(_row, differences(first, second)))
    lines = [f"A: {plain.folder(first.folder.path)}", f"B: {plain.folder(second.folder.path)}", ""]
    if rows:
        lines += plain.aligned([["", "A", "B"], *rows])
    else:
        lines.append("Their settings, versions and commits are the same.")
    if notes := unknowns(first, second):
        lines += [""] * bool(rows) + notes
    plain.print_lines(lines)
    return 0


def _row(difference: Difference) -> list[str]:
    key, *values = difference
    cells = ["-" if value is ABSENT else plain.setting(value) for value in values]
    if len({cell.strip() for cell in cells} - {""}) < 2:  # such as the text 1 and the number
        cells = ["-" if value is ABSENT else json.dumps(value, default=str) for value in values]
    return [key, *cells]
