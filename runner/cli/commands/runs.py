"""List the runs below a folder, the jobs of sweeps too, with the newest first."""

import json
import logging
import math
import os
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from runner.cli import arguments
from runner.core import passwords, trees
from runner.core.errors import UsageError
from runner.report import run_query as query
from runner.report.trials import Studies
from runner.runs.listing import ABSENT, ListedRun, list_runs
from runner.terminal import console, plain

log = logging.getLogger(__name__)

_EXAMPLE = "Last week's best run: python -m runner runs env=Pendulum-v1 --since 7d --sort score"


def main(words: list[str]) -> int:
    """Run `runs`, and return its exit status."""
    options = _parser().parse_intermixed_args(words)
    top, conditions = _folder_and_filters([*filter(None, [options.folder]), *options.filters])
    earliest = query.since(options.since) if options.since else -math.inf
    keys = [*(each.key for each in conditions), *options.sort, *options.show]
    listing = list_runs(top)
    _mark_pruned(listing.runs)
    warnings = listing.unreadable
    try:
        warnings += query.prepare_keys(listing.runs, dict.fromkeys(keys))
        runs, unjudged = query.select([r for r in listing.runs if r.date >= earliest], conditions)
        runs = query.sort(runs, options.sort or ["date"], reverse=options.reverse)
        warnings += unjudged + (query.unlike_scores(runs) if "score" in keys else [])
        if options.json:
            plain.print_lines(["[", ",\n".join(map(_as_json, runs)), "]"] if runs else ["[]"])
        elif runs:
            plain.print_lines(_table(runs, keys))
        if not runs:
            console.err.print(plain.printable(_why_none(top, listing.runs, conditions)))
    finally:
        for warning in warnings:  # last, where a long table does not scroll them away
            log.warning(plain.printable(warning))
    return 0


def _parser() -> arguments.Parser:
    parser = arguments.Parser("runs", __doc__)
    parser.epilog = _EXAMPLE
    parser.add_argument("folder", nargs="?", metavar="FOLDER", help="outputs by default")
    parser.add_argument(
        "filters",
        nargs="*",
        metavar="KEY=VALUE",
        help="keep the runs with this column or setting; also A,B and *, and != < <= > >=",
    )
    parser.add_argument("--since", metavar="WHEN", help="an age such as 12h or 7d, or a date")
    keys: dict[str, Any] = {"action": "extend", "type": _keys, "default": [], "metavar": "KEY,..."}
    parser.add_argument("--sort", help="columns or settings; score puts the best first", **keys)
    parser.add_argument("--reverse", action="store_true", help="turn the order round")
    parser.add_argument("--show", help="settings to show as further columns", **keys)
    parser.add_argument("--json", action="store_true", help="print an array, with every setting")
    return parser


def _keys(text: str) -> list[str]:
    return [key.strip() for key in text.split(",") if key.strip()]


def _folder_and_filters(words: Sequence[str]) -> tuple[Path, list[query.Condition]]:
    # A folder's name may hold a = too, as with hydra.sweep.subdir=${hydra.job.override_dirname}.
    folders = [w for w in words if not query.CONDITION.fullmatch(w) or os.path.isdir(w)]
    if len(folders) > 1:
        raise UsageError(
            f"Give one folder, not {' and '.join(folders[:2])}. A filter is KEY=VALUE, and one "
            "with < or > needs quotes."
        )
    top = Path(folders[0] if folders else "outputs").expanduser()
    if not top.is_dir():
        state = "is not a folder" if top.exists() else "does not exist"
        raise UsageError(f"{top.absolute()} {state}. Name the folder that holds your runs.")
    return top, [query.Condition.parse(word) for word in words if word not in folders]


def _mark_pruned(runs: Sequence[ListedRun]) -> None:
    """A pruned run's own files say that it finished, so its study is asked."""
    studies = Studies()
    for run in runs:
        may_be_pruned = "callbacks.pruner._target_" in run.settings
        if may_be_pruned and (trial := studies.trial_of(run.folder)) and trial.pruned:
            run.status = "pruned"


def _table(runs: Sequence[ListedRun], asked: Sequence[str]) -> list[str]:
    keys = ["date", "env", "policy", "status", "steps", "score"]
    if any((run.metric, run.mode) != ("test/return", "max") for run in runs):
        keys += ["metric", "mode"]
    if any(run.settings.get("test_env.id") for run in runs):
        keys.append("test_env.id")  # the scores are that env's
    keys = [*dict.fromkeys(key for key in [*keys, *asked] if key != "folder"), "folder"]
    rows = [[_cell(run, key) for key in keys] for run in runs]
    return plain.aligned([keys, *rows], right=(keys.index("steps"), keys.index("score")))


def _cell(run: ListedRun, key: str) -> str:
    match key:
        case "date":
            return f"{datetime.fromtimestamp(run.date):%Y-%m-%d %H:%M}"
        case "env":
            return str(run.env or "-")
        case "steps":
            return f"{run.steps:,}"
        case "score":
            return console.number(run.score)
        case "folder":
            return plain.folder(run.folder)
    value = query.value_of(run, key, ABSENT)
    return "-" if value is ABSENT else plain.setting(value)


def _as_json(run: ListedRun) -> str:
    date = datetime.fromtimestamp(run.date).astimezone().isoformat(timespec="seconds")
    row = vars(run) | {"date": date}
    try:
        text = json.dumps(row, default=str, allow_nan=False)
    except ValueError:  # JSON has no infinity
        row = trees.mapped(float, lambda each: each if math.isfinite(each) else str(each), row)
        text = json.dumps(row, default=str)
    return passwords.redact(text) if "://" in text else text


def _why_none(top: Path, runs: Sequence[ListedRun], conditions: Sequence[query.Condition]) -> str:
    if not runs:
        return f"There are no runs in {top.absolute()}."
    message = f"No run matches, of {len(runs):,} in {top}."
    for each in conditions:
        if each.relation == "=" and not any(map(each.holds, runs)):
            values = list(dict.fromkeys(_cell(run, each.key) for run in runs))
            more = " and others" * (len(values) > 10)
            message += f" Their {each.key} is {', '.join(values[:10])}{more}."
    return message
