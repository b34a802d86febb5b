"""Compare runs: print their returns, and write a page, a table or a figure."""

import argparse
import contextlib
import math
from pathlib import Path

from runner.cli import arguments
from runner.launch.saved import SavedRun
from runner.terminal import console
from runner.tracking.uris import resolve_uri


def main(words: list[str]) -> int:
    """Run `report`, and return its exit status."""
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
        help=".html for the page, .csv, .md or .tex for the table, .png, .svg or .pdf for the "
        "curves; it may be repeated",
    )
    parser.add_argument(
        "--metric",
        metavar="NAME",
        help="of the tables and the curves; by default the runs' trainer.best_metric",
    )
    parser.add_argument(
        "--evaluations",
        nargs="?",
        const="",
        metavar="KEY=VALUE",
        help="make the table from the scores that `evaluate` has kept: all, or as in split=test",
    )
    parser.add_argument(
        "--label",
        action="append",
        default=[],
        metavar="OLD=NEW",
        help="rename a method, an env, an evaluation or the metric; these flags set the order too",
    )
    parser.add_argument(
        "--no-caption", dest="caption", action="store_false", help="leave it out of the figures"
    )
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
    if options.evaluations and Path(options.evaluations).expanduser().is_dir():
        options.runs.append(options.evaluations)  # as in: report --evaluations SWEEP
        options.evaluations = ""
    if not options.runs and not options.experiment:
        parser.error("Name runs, sweeps or a folder such as outputs, or give --experiment.")

    from runner.report import outputs, sources, table
    from runner.report.evaluated import Scores
    from runner.report.grouping import Report
    from runner.report.renaming import rename
    from runner.terminal import tables

    files = [Path(name).expanduser() for name in options.output]
    for file in files:
        outputs.check_output(file)
    page = any(file.suffix.lower() == ".html" for file in files)
    found = sources.read_folders(list(map(_folder, options.runs)), options.metric, page=page)
    if options.experiment:
        tracked = sources.read_experiment(
            options.experiment, resolve_uri(None), options.metric, page=page
        )
        found = sources.Found(found.runs + tracked.runs, found.unreadable + tracked.unreadable)
    report = Report(found, options.metric, options.x, dict(options.reference))
    if options.label:
        rename(report, options.label)

    scores, only_scores = Scores(report, options.evaluations or ""), options.evaluations is not None
    if only_scores:
        scores.check(options.metric)
    else:
        tables.show(tests := table.of_tests(report))
    if scores.names:
        shown = table.of_scores(scores)
        if not only_scores:
            console.out.print()
            shown.notes = [note for note in shown.notes if note not in tests.notes]
        tables.show(shown)
    for file in files:
        outputs.write(report, file, scores if only_scores else None, caption=options.caption)
        if scores.rows and not only_scores and file.suffix.lower() in outputs.TABLES:
            console.out.print(f"Wrote {file}, with the first table. --evaluations has the second.")
        elif only_scores and file.suffix.lower() not in (*outputs.TABLES, ".html"):
            console.out.print(f"Wrote {file}, with the curves from training, not the evaluations.")
        else:
            console.out.print(f"Wrote {file}")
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
