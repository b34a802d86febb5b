"""What a sweep came to, for the Python program that started it."""

import dataclasses
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser

from runner.config.overrides import key_of
from runner.config.values import decoded
from runner.runs.result import Result
from runner.sweeps.folder import JobFiles
from runner.sweeps.grid import GridSearch
from runner.sweeps.session import Session


class SweepResult(list[Result]):
    """The Result of each job that was started, in order. `runner.sweep` returns one.

    `path` is the sweep's folder. After tuning, `best` has the best trial's values by their keys.
    """

    def __init__(self, session: Session) -> None:
        jobs = [job for job in session.folder.planned_jobs() if job.status() or job.result()]
        super().__init__(map(_result_of, jobs))
        self.path: Path = session.folder.path
        swept = {key_of(word) for word in session.swept()}
        # By path, since the caller may sort or thin out the list.
        self._labels = {job.run().path: _labels_of(job, swept) for job in jobs}
        self.best: dict[str, Any] | None = None
        if not isinstance(session.search, GridSearch) and (best := session.search.best()):
            labels = next(each for each in self._labels.values() if each["trial"] == best.number)
            self.best = {key: labels[key] for key in best.params}

    def rows(self) -> list[dict[str, Any]]:
        """Return a row for each job: its swept values, and what it came to."""
        return [self._labels[result.path] | _outcome_of(result) for result in self]

    def curves(self) -> list[dict[str, Any]]:
        """Return the rows of each job's curves, with its swept values."""
        return [self._labels[each.path] | row for each in self for row in each.curves()]

    def __repr__(self) -> str:
        finished = sum(result.status == "finished" for result in self)
        return f"<{finished} of {len(self)} jobs finished, in {self.path}>"


def _result_of(job: JobFiles) -> Result:
    """A job that was refused has no run, and a run that was killed says that it is running."""
    result, status = job.result() or Result(job.run().path), job.status()
    if status and status.state in ("failed", "refused", "killed"):
        return dataclasses.replace(result, status="failed", error=status.error)
    return result


def _labels_of(job: JobFiles, swept: set[str]) -> dict[str, Any]:
    plan = job.plan()
    parsed = OverridesParser.create().parse_overrides(plan.overrides)
    values = {each.key_or_group: each.value() for each in parsed if each.key_or_group in swept}
    trial = {"trial": plan.trial["number"]} if plan.trial else {}
    return {"job": job.number, **trial, **decoded(values)}


def _outcome_of(result: Result) -> dict[str, Any]:
    returns = result.test_returns
    return {
        "status": result.status,
        "steps": result.env_steps or result.gradient_steps,
        "best_score": result.best_score,
        "best_step": result.best_step,
        "best_return": result.best_return,
        "last_return": sum(returns) / len(returns) if returns else None,
        "error": result.error,
        "path": result.path,
    }
