"""What a tuning study made of each of its runs, read from study.db without Optuna."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

_QUERY = """
    SELECT number, state, value_json,
        CASE direction WHEN 'MINIMIZE' THEN value ELSE -value END AS loss
    FROM trials
    JOIN study_directions USING (study_id)
    JOIN trial_user_attributes USING (trial_id)
    LEFT JOIN trial_values USING (trial_id)
    WHERE key = 'runs'
    ORDER BY state != 'COMPLETE', loss IS NULL, loss, number
"""


class TrialOutcome(NamedTuple):
    """A trial's number, and whether its study pruned it or found it the best."""

    number: int
    pruned: bool
    best: bool


class Studies:
    """Finds the trial that a run belongs to. Each study is read once."""

    def __init__(self) -> None:
        self._trials: dict[Path, dict[Path, TrialOutcome]] = {}

    def trial_of(self, run: Path) -> TrialOutcome | None:
        """Return the run's trial, if it is in a study and that trial has ended."""
        run = run.resolve()
        for parent in run.parents:
            if parent not in self._trials:
                self._trials[parent] = _trials_in(parent)
            if run in self._trials[parent]:
                return self._trials[parent][run]
        return None


def _trials_in(sweep: Path) -> dict[Path, TrialOutcome]:
    file = sweep / "study.db"
    try:
        if not (file.is_file() and (sweep / "sweep.json").is_file()):
            return {}
        with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as database:
            rows = database.execute(_QUERY).fetchall()
    except (sqlite3.Error, OSError):
        return {}  # its runs are still runs
    return {
        sweep / name: TrialOutcome(number, state == "PRUNED", state == "COMPLETE" and place == 0)
        for place, (number, state, names, _) in enumerate(rows)
        for name in json.loads(names)
    }
