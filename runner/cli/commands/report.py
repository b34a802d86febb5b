"""Compare runs: print their returns, and write a page, a table or a figure."""

import argparse
import contextlib
import math
from pathlib import Path

from rich.table import Table
from rich.text import Text

from runner.cli import arguments, terminal
from runner.config.saved import SavedRun
from runner.tracking.uris import resolve_uri


def main(words: list[str]) -> int:
    parser = arguments.Parser("report", __doc__)
    parser.add_argument(
        "runs", nargs="*", metavar="RUN_OR_SWEEP", help="or any folder with runs below it"
    )
    parser.add_argument("--experiment", metavar="NAME", help="also take this MLflow experiment")
    parser.add_argument(
        "--output",
        action="append",
        default=[],
        metavar="FILE",
        help=".html for the page, .csv or .md for the table, .png, .svg or .pdf for the curves; "
        "it may be repeated",
    )
    parser.add_argument("--metric", metavar="NAME", help="of the curves; test/return by default")
    parser.add_argument("--x", choices=("steps", "time"), default="steps", help="steps by default")
    parser.add_argument(
        "--reference",
        action="append",
        default=[],
        type=_reference,
        metavar="ENV=LOW,HIGH",
        help="the returns that count as 0 and 1 across envs, as a random agent's and a human's",
    )
    options = parser.parse_intermixed_args(words)
    if not options.runs and not options.experiment:
        parser.error("Name runs, sweeps or a folder such as outputs, or give --experiment.")

    from runner.analysis.report import outputs, sources, table
    from runner.analysis.report.study import Study

    files = [Path(name).expanduser() for name in options.output]
    for file in files:
        outputs.check_output(file)
    found = sources.read_folders(list(map(_folder, options.runs)), options.metric)
    if options.experiment:
        tracked = sources.read_experiment(options.experiment, resolve_uri(None), options.metric)
        found = sources.Found(found.runs + tracked.runs, found.unreadable + tracked.unreadable)
    study = Study(found, options.metric, options.x, dict(options.reference))

    headings, *rows = table.cells(study)
    shown = Table(box=None, pad_edge=False)
    for column, heading in enumerate(headings):
        shown.add_column(
            heading, justify="right" if column in table.NUMERIC else "left", overflow="fold"
        )
    for row in rows:
        shown.add_row(*map(Text, row))
    if not terminal.out.is_terminal:
        terminal.out.width = 10_000  # a file or a pipe gets each row on one line
    terminal.out.print(shown, soft_wrap=False)
    terminal.out.print("", table.CAPTION, *study.notes, sep="\n")
    for file in files:
        outputs.write(study, file)
        terminal.out.print(f"Wrote {file}")
    return 0


def _reference(text: str) -> tuple[str, tuple[float, float]]:
    name, _, scores = text.rpartition("=")
    with contextlib.suppress(ValueError):
        low, high = map(float, scores.split(","))
        if name and -math.inf < low < high < math.inf:
            return name.strip(), (low, high)
    raise argparse.ArgumentTypeError(
        f"{text} should be ENV=LOW,HIGH with LOW < HIGH, as in A-v0=-9,1"
    )


def _folder(name: str) -> Path:
    path = Path(name).expanduser()
    return path if path.is_dir() else SavedRun.find(name).folder.path
