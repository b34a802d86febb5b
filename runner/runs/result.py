"""What a run came to."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from runner.runs.metrics import read_points

Status = Literal["running", "finished", "interrupted", "failed"]


@dataclass
class Result:
    """The fields of result.json, and the run's folder."""

    path: Path
    status: Status = "running"
    env_steps: int = 0
    gradient_steps: int = 0
    episodes: int = 0
    best_return: float | None = None
    best_step: int | None = None
    test_returns: list[float] = field(default_factory=list)
    test_lengths: list[int] = field(default_factory=list)
    train_seconds: float = 0.0
    engine: str = "eager"
    resume_exact: bool = True
    mlflow_run_id: str | None = None
    error: str | None = None
    inexact_reasons: list[str] = field(default_factory=list)
    best_metric: str = "test/return"  # what chose the best checkpoint
    best_score: float | None = None  # its value at `best_step`

    def __post_init__(self) -> None:
        if self.best_score is None and self.best_metric == "test/return":
            self.best_score = self.best_return  # a run of format 1 has only the return

    def curves(self) -> list[dict[str, float]]:
        """Return a row for each step that was logged, for `pandas.DataFrame(result.curves())`.

        A row has `step`, `time`, and those metrics that were logged at its step.
        """
        rows: dict[int, dict[str, float]] = {}
        for point in read_points(self.path / "metrics.jsonl"):
            rows.setdefault(point["step"], {}).update(point)
        return [rows[step] for step in sorted(rows)]

    def to_json(self) -> dict[str, Any]:
        """Return the fields as result.json has them."""
        return {name: value for name, value in vars(self).items() if name != "path"}

    @classmethod
    def from_json(cls, path: Path, content: dict[str, Any]) -> "Result":
        """Return the Result of a folder's result.json. Other keys are left out."""
        known = {each.name for each in fields(cls)}
        return cls(path, **{name: value for name, value in content.items() if name in known})
