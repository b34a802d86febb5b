"""The file of the best agent, kept in step with the run's progress."""

import contextlib
import logging
import math
import statistics
from collections.abc import Callable
from typing import Any

from runner.runs.archive import DamagedError, load_tree
from runner.runs.checkpoints import Checkpoints
from runner.training.progress import Progress

log = logging.getLogger(__name__)


def keep_best(checkpoints: Checkpoints, progress: Progress, agent: Callable[[], Any]) -> None:
    """Write the agent that is now the best. It follows its checkpoint, so a kill loses nothing."""
    saved, score = checkpoints.best(), progress.best_return
    # A run that went back to an older checkpoint may have done better before.
    if not (saved and saved[1] is not None and score is not None and saved[1] > score):
        checkpoints.save_best(progress.best_step or 0, score, agent())


def mend_best(checkpoints: Checkpoints, progress: Progress, step: int) -> None:
    """On a resume: write the best agent again if its file is stale, damaged or missing."""
    saved, wanted = checkpoints.best(), progress.best_step
    if wanted is None or (saved and saved[0] >= wanted):
        return
    kept = {}
    for file in checkpoints.files():
        with contextlib.suppress(DamagedError):
            state = load_tree(file, only=("step", "progress"))
            kept[state["step"]] = file, _score(state)
    if wanted not in kept:
        found = max(kept, key=lambda each: (kept[each][1], each))
        if saved and saved[1] is not None and saved[1] >= kept[found][1]:
            progress.best_step, progress.best_return = saved
        else:
            score = kept[found][1]
            progress.best_step, progress.best_return = found, None if score == -math.inf else score
        progress.doubt([f"the best agent, of step {wanted:,}, is lost"])
        log.warning(f"The best that is left is that of step {progress.best_step:,}.")
    elif not saved and step > 0:
        log.warning(f"best.npz was damaged or missing, and is restored from step {wanted:,}.")
    if progress.best_step in kept:
        file, _ = kept[progress.best_step]
        keep_best(checkpoints, progress, lambda: load_tree(file, only=("agent",))["agent"])


def adopt_best(checkpoints: Checkpoints, progress: Progress) -> None:
    """At the end: report the agent that the file holds, should that be another."""
    if (saved := checkpoints.best()) and saved[0] != progress.best_step:
        progress.doubt([f"the best agent on file is that of step {saved[0]:,}"])
        progress.best_step, progress.best_return = saved


def _score(state: dict[str, Any]) -> float:
    progress = state["progress"]
    is_tested = progress["tested_step"] == state["step"] and progress["test_returns"]
    return statistics.fmean(progress["test_returns"]) if is_tested else -math.inf
