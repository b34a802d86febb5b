"""Choosing the best agent, and keeping its file in step with the run's progress."""

import contextlib
import logging
import math
import statistics
from collections.abc import Callable, Mapping
from typing import Any

from runner.collect.steps import Summary
from runner.core.errors import TrainingError
from runner.core.goal import Goal, suggest_metric
from runner.runs.archive import DamagedError, load_tree
from runner.runs.checkpoints import Best, Checkpoints
from runner.training.progress import Progress

log = logging.getLogger(__name__)


class BestKeeper:
    """Judges the agent at the end of each epoch, by the newest value of the goal's metric."""

    def __init__(self, goal: Goal, progress: Progress, checkpoints: Checkpoints) -> None:
        self._goal, self._progress, self._checkpoints = goal, progress, checkpoints
        self._names: set[str] = set()

    def note(self, metrics: Mapping[str, float]) -> None:
        """Take in a point that has been logged."""
        self._names.update(metrics)
        if math.isfinite(score := metrics.get(self._goal.metric, math.nan)):
            self._progress.pending_score = score

    def without_partial_score(self, metrics: dict[str, float], test: Summary) -> dict[str, float]:
        """Return a test's metrics, less the goal's if that is a mean over only some episodes.

        The others may be the very failures, as where a cost is infinite.
        """
        name = self._goal.metric
        key = name.removeprefix("test/info/")
        lacking = sum(key not in (episode.info or {}) for episode in test.episodes)
        if key == name or name not in metrics or not lacking:
            return metrics
        self._names.add(name)
        log.warning(f"{lacking} of {len(test.episodes)} test episodes end with no finite {key}.")
        return {other: value for other, value in metrics.items() if other != name}

    def judge(self, step: int, test_return: float | None, unlogged: Mapping[str, float]) -> bool:
        """Return whether the agent is now the best. Until any has a score, the newest is."""
        self.note(unlogged)
        progress, merit = self._progress, self._goal.merit
        score = progress.tested_score = progress.pending_score
        progress.pending_score = None
        returns = [each for each in (progress.highest_return, test_return) if each is not None]
        progress.highest_return = max(returns, default=None)
        if score is None and self._goal != Goal():
            self._tell_of_missing_score(step)
        if progress.best_score is None or merit(score) > merit(progress.best_score):
            self._adopt(Best(step, score, test_return))
            return True
        return False

    def _tell_of_missing_score(self, step: int) -> None:
        name, progress = self._goal.metric, self._progress
        # Training logs nothing at step 0, and nothing of its episodes before one has ended.
        too_early = not step or (name.startswith("train/") and progress.train_return is None)
        if too_early and not self._goal.needs_tests:
            return
        if progress.best_score is None and name not in self._names:
            hint = suggest_metric(name, self._names)
            raise TrainingError(
                f"trainer.best_metric={name}: the run has logged no such metric. "
                f"{hint} Those from `info` need a finite number there at "
                "each episode's last step."
            )
        log.warning(f"{name} has no value at step {step:,}, so that agent cannot be the best.")

    def _adopt(self, best: Best) -> None:
        self._progress.best_step, self._progress.best_score, self._progress.best_return = best

    def write_file(self, agent: Callable[[], Any]) -> None:
        """Write the agent that is now the best. It follows its checkpoint, so a kill loses none."""
        saved, progress, merit = self._checkpoints.best(), self._progress, self._goal.merit
        # A run that went back to an older checkpoint may have done better before.
        best = Best(progress.best_step or 0, progress.best_score, progress.best_return)
        if not (saved and best.score is not None and merit(saved.score) > merit(best.score)):
            self._checkpoints.save_best(best, agent())

    def repair_file(self, step: int) -> None:
        """Write the best agent again, if a resume finds its file stale, damaged or missing."""
        progress, merit = self._progress, self._goal.merit
        saved, wanted = self._checkpoints.best(), progress.best_step
        if wanted is None or (saved and saved.step >= wanted):
            return
        files, kept = {}, []
        for file in self._checkpoints.files():
            with contextlib.suppress(DamagedError):
                kept.append(_scores_in(load_tree(file, only=("step", "progress"))))
                files[kept[-1].step] = file
        if wanted not in files:
            found = max(kept, key=lambda each: (merit(each.score), each.step))
            if saved and saved.score is not None and merit(saved.score) >= merit(found.score):
                found = saved
            self._adopt(found)
            progress.mark_inexact([f"the best agent, of step {wanted:,}, is lost"])
            log.warning(f"The best that is left is that of step {progress.best_step:,}.")
        elif not saved and step > 0:
            log.warning(f"best.npz was damaged or missing, and is restored from step {wanted:,}.")
        if source := files.get(progress.best_step or 0):
            self.write_file(lambda: load_tree(source, only=("agent",))["agent"])

    def adopt_file(self) -> None:
        """Make the agent in the file the one that is reported, should that be another."""
        if (saved := self._checkpoints.best()) and saved.step != self._progress.best_step:
            self._progress.mark_inexact([f"the best agent on file is that of step {saved.step:,}"])
            self._adopt(saved)


def _scores_in(checkpoint: dict[str, Any]) -> Best:
    step, progress = checkpoint["step"], Progress(**checkpoint["progress"])
    if progress.tested_step != step:
        return Best(step, None, None)
    test_return = statistics.fmean(progress.test_returns) if progress.test_returns else None
    return Best(step, progress.tested_score, test_return)
