"""What a run came to."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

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

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "path"}

    @classmethod
    def from_json(cls, path: Path, content: dict[str, Any]) -> "Result":
        known = {each.name for each in fields(cls)}
        return cls(path, **{name: value for name, value in content.items() if name in known})
