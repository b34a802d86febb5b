"""What a report knows of one run, and the run's final and best values."""

from dataclasses import dataclass, field

from runner.core.spaces import Array
from runner.report.trials import TrialOutcome
from runner.runs.evaluations import Evaluation
from runner.runs.folder import RunFolder

TEST, TRAIN, SECONDS = "test/return", "train/return", "train/seconds"


@dataclass
class LoggedRun:
    """What a report needs of one run: its settings, its status and some of its metrics."""

    where: str
    name: str
    status: str
    created: float
    settings: dict[str, str]
    overrides: list[str]
    preset: str | None
    metrics: dict[str, Array]  # each with two rows: the steps, and the values
    error: str | None = None
    last_test_failed: bool = False  # its return is not finite, and so is not among the metrics
    logged: set[str] = field(default_factory=set)  # the names of all its metrics
    diagnostics: dict[str, Array] = field(default_factory=dict)  # as `metrics`, for the page
    folder: RunFolder | None = None  # where that is at hand; so are the fields below
    best_step: int | None = None
    trial: TrialOutcome | None = None
    evaluations: list[Evaluation] = field(default_factory=list)  # of its best agent
    outdated: list[Evaluation] = field(default_factory=list)  # of an agent that was its best

    @property
    def steps(self) -> int:
        return int(max((points[0, -1] for points in self.metrics.values()), default=0))

    @property
    def stopped_at_goal(self) -> bool:
        """Whether `trainer.stop_return` ended it, which makes its last test a lucky one."""
        goal = self.settings.get("trainer.stop_return", "null")
        return goal != "null" and TEST in self.metrics and self.metrics[TEST][1, -1] >= float(goal)

    @property
    def was_pruned(self) -> bool:
        return self.trial is not None and self.trial.pruned

    @property
    def outcome(self) -> str:
        """Its status, or "pruned": a pruned run's own files say that it finished."""
        return "pruned" if self.was_pruned else self.status

    @property
    def best_metric(self) -> str:
        return self.settings.get("trainer.best_metric", TEST)

    @property
    def minimises(self) -> bool:
        return self.settings.get("trainer.best_mode") == "min"

    def final(self, metric: str) -> float | None:
        """Return the metric's last value. A test's metric must be from the last test."""
        if metric not in self.metrics or self.last_test_failed:
            return None
        step, value = self.metrics[metric][:, -1]
        of_tests = metric.startswith("test/") and TEST in self.metrics
        return None if of_tests and step < self.metrics[TEST][0, -1] else float(value)

    def best(self, metric: str) -> float | None:
        """Return the metric's value at the best checkpoint, whichever metric chose that."""
        if self.final(metric) is None or self.best_metric not in self.metrics:
            return None
        step = self.best_step
        if self.best_metric.startswith("test/"):  # others are logged between checkpoints too
            tested, scores = self.metrics[self.best_metric]
            place = scores.argmin() if self.minimises else scores.argmax()
            if metric == self.best_metric:
                return float(scores[place])
            step = int(tested[place]) if step is None else step
        if step is None:
            return None
        steps, values = self.metrics[metric]
        # A metric of training has no point where nothing happened, such as no episode's end.
        found = values[steps == step if metric.startswith("test/") else steps <= step]
        return float(found[-1]) if len(found) else None
