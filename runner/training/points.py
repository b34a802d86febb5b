"""Writes a run's points, so that no metric has two at one step."""

from collections.abc import Callable

from runner.runs.metrics import MetricsLog
from runner.training.callbacks import Run
from runner.training.divergence import check_metrics
from runner.training.progress import Progress
from runner.training.trainer import Trainer


class PointWriter:
    """Logs what the trainer has counted, and what callbacks have given to `run.log`."""

    def __init__(
        self,
        file: MetricsLog,
        trainer: Trainer,
        progress: Progress,
        run: Run,
        on_point: Callable[[], None],
    ) -> None:
        self._file, self._trainer, self._progress = file, trainer, progress
        self._logged, self._on_point = run._logged, on_point

    def write(self, metrics: dict[str, float]) -> None:
        """Write a point at the trainer's step."""
        self._file.write(self._trainer.step, metrics)
        self._on_point()

    def write_training(self) -> dict[str, float]:
        """Write and return what has happened since the last point, unless that is at this step."""
        step, progress = self._trainer.step, self._progress
        if step == progress.logged_step:
            return {}
        metrics = self._trainer.drain_metrics()
        check_metrics(metrics, step)
        progress.train_return = metrics.get("train/return", progress.train_return)
        metrics["train/seconds"] = progress.train_seconds
        if speed := progress.end_stretch(step):
            metrics["train/steps_per_second"] = speed
        self.write(metrics := metrics | self._logged)
        progress.logged_names = list(self._logged)
        self._logged.clear()
        return metrics

    def write_for_callbacks(self) -> bool:
        """Write the values of `run.log`, and return whether there were any.

        A name that has been logged at this step already goes with the next point.
        """
        logged, names = self._logged, self._progress.logged_names
        new = {name: logged.pop(name) for name in list(logged) if name not in names}
        if new:
            self.write(new)
        names += new
        return bool(new)
