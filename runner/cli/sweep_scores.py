"""`evaluate` on a sweep: score each of its runs, and sum them up over seeds."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runner.core.errors import ExplainedError, UsageError, describe_error
from runner.deploy import evaluation
from runner.launch.saved import SavedRun
from runner.report import table
from runner.report.evaluated import ScoreRow, Scores
from runner.report.grouping import Report, count, tally
from runner.report.logged_run import TEST, LoggedRun
from runner.report.sources import read_folders
from runner.runs.folder import RunFolder
from runner.sweeps.folder import SweepFolder
from runner.terminal import console, scores, tables


def evaluate_sweep(
    path: Path, overrides: Sequence[str], episodes: int, seed: int, *, as_json: bool
) -> int:
    """Score every run that has an agent, print the summary, and return the exit status."""
    evaluation.check_overrides(overrides)
    found, entries, refusals = read_folders([path]), list[dict[str, Any]](), 0
    for run in sorted(found.runs, key=by_number):
        run.evaluations, run.outdated = [], []  # the summary is of this command's scores alone
        entry = {"run": run.where, "status": run.outcome, "error": None}
        try:
            entry |= _score(run, overrides, episodes, seed)
        except (Exception, SystemExit) as error:  # an env's own, of any kind
            refusals += isinstance(error, UsageError)
            explained = isinstance(error, ExplainedError)
            entry["error"] = cause = str(error) if explained else describe_error(error)
            console.error(f"{run.where} is not scored. {cause}")
        entries.append(entry)
    for where in _never_started(SweepFolder(path)):
        entries.append({"run": where, "status": "not started", "error": "It has no run."})
        console.error(f"{where} is not scored. It has no run.")
    summary = Scores(Report(found))
    if as_json:
        rows = list(map(_as_json, summary.rows))
        print(json.dumps({"runs": entries, "summary": rows, "notes": summary.notes()}, default=str))
    elif any(run.evaluations for run in found.runs):
        console.err.print()
        tables.show(_as_table(summary))
        console.err.print(f"As a file:  {console.command(*_report_words(path))}")
    if refusals == len(found.runs):
        return 2
    return int(bool(found.unreadable or any(entry["error"] for entry in entries)))


def _score(run: LoggedRun, overrides: Sequence[str], episodes: int, seed: int) -> dict[str, Any]:
    assert run.folder is not None
    saved = SavedRun(run.folder)
    config = evaluation.with_env_settings(saved, overrides)
    scored = evaluation.score(saved, config, episodes, seed)
    run.evaluations.append(scored)
    state = "" if run.outcome == "finished" else f", {run.outcome}"
    console.err.print(
        f"{run.where} (seed {run.settings.get('seed')}, step {scored.step:,}{state}): mean return "
        f"{console.number(scored.metrics[TEST])} over {count(len(scored.returns), 'episode')}."
    )
    scores.keep(scored, run.folder)
    return scores.as_json(scored)


def _report_words(sweep: Path) -> list[str]:
    return ["report", console.short(sweep), "--evaluations", "--output", "scores.csv"]


def by_number(run: LoggedRun) -> str:
    """Return a key that sorts a sweep's runs by their numbers."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), run.where)


def _never_started(sweep: SweepFolder) -> list[str]:
    """A study starts no further seeds of a pruned trial, so there only a refused job is amiss."""
    is_study = sweep.study_file.exists()
    jobs = (job for job in sweep.planned_jobs() if job.state() or not is_study)
    runs: list[RunFolder] = [job.run() for job in jobs]
    return [f"{sweep.path.name}/{r.path.relative_to(sweep.path)}" for r in runs if not r.exists()]


def _as_json(row: ScoreRow) -> dict[str, Any]:
    means = {name: mean for name in row.metrics if (mean := row.mean(name))}
    return {
        "env": row.task.short_name,
        "method": row.group.label,
        "evaluated_on": row.on,
        "seeds": len(row.scores),
        "metrics": {
            name: scores.mean_as_json(mean) | {"values": row.values(name)}
            for name, mean in means.items()
        },
    }


def _as_table(summary: Scores) -> table.TextTable:
    """Return a table with a line for each metric of each method, however many an env has."""
    lines = []
    for row in summary.rows:
        names = [row.task.short_name, row.group.label, row.on]
        left_out = tally(why for _, why in row.left_out)
        for metric in row.metrics:
            seeds = table.share(len(row.values(metric)), len(row.scores))
            mean = table.with_interval(row.mean(metric))
            lines.append([*names, table.short_name(metric), seeds, mean, left_out])
            names, left_out = [""] * len(names), ""
    headings = ["env", "method", "evaluated on", "metric", "seeds", "mean", "left out"]
    return table.TextTable(headings, lines, range(4, 6), table.SCORES_CAPTION, summary.notes(), [])
