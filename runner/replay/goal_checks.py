"""Holds an env's functions of a goal against what its steps really gave."""

import logging

import numpy as np

from runner.core.errors import TrainingError
from runner.core.memory import block_rows, blocks
from runner.core.spaces import Array
from runner.replay.buffer import Buffer
from runner.replay.episodes import rows_since
from runner.replay.goals import ACHIEVED, DESIRED, GoalFunction

log = logging.getLogger(__name__)

_CHECKED_TOGETHER = 256  # rows; a check of each new one alone would cost as much as its step


class GoalChecks:
    """Stops a run whose stored rows disagree with the functions that relabel them."""

    def __init__(
        self, buffer: Buffer, reward: GoalFunction, terminated: GoalFunction | None
    ) -> None:
        self._buffer, self._reward, self._terminated = buffer, reward, terminated
        self._checked = np.zeros(buffer.num_envs, np.int64)  # rows of each env
        self._doubts_ends = self._doubts_reward = True  # until a warning, or proof

    def catch_up(self) -> None:
        """Check the buffer's new rows, once enough of them have come."""
        buffer = self._buffer
        added = np.array(buffer._added)
        if (added < self._checked).any():  # it has been cleared
            self._checked[:] = 0
        checked = self._checked.sum()
        if added.sum() - checked >= min(max(checked, 1), _CHECKED_TOGETHER):
            self.check(buffer, buffer._place(*rows_since(buffer, self._checked)))
            self._checked = added

    def check(self, store: Buffer, indices: Array) -> None:
        """Check these rows of the buffer, or of a dataset that is learned from beside it."""
        for block in blocks(len(indices), block_rows(store.get(indices[:1]))):
            rows = store.get(indices[block])
            self._check_rewards(rows)
            self._check_terminations(rows)

    def _check_rewards(self, rows: Array) -> None:
        if (misfit := _first_misfit(self._reward, rows["reward"], rows)) is not None:
            raise TrainingError(
                f"A stored step paid {misfit[0]:g}, and {self._reward.name} gives {misfit[1]:g} "
                "for its goals, so buffer=hindsight would mix two rewards. The reward must follow "
                "from the two goals alone. Look for another term in step, for a wrapper, callback "
                "or curriculum that changes rewards or goals, and at buffer.load and dataset=."
            )
        achieved, desired = (rows["next_obs"][name] for name in (ACHIEVED, DESIRED))
        if self._doubts_reward and (achieved != desired).any():
            if not self._reward.could_give(rows["reward"], achieved, achieved).all():
                self._doubts_reward = False
            elif len(rows) >= _CHECKED_TOGETHER:
                self._doubts_reward = False
                log.warning(
                    f"{self._reward.name} has given the same for a goal that is reached as for the "
                    "real one, at each step so far. If it ignores its arguments, buffer=hindsight "
                    "cannot help."
                )

    def _check_terminations(self, rows: Array) -> None:
        function, ended = self._terminated, rows["terminated"]
        if function and _first_misfit(function, np.zeros((~ended).sum()), rows[~ended]):
            raise TrainingError(
                f"A stored step did not terminate, and {function.name} says that it does. "
                "buffer=hindsight needs it to agree with step."
            )
        if not (self._doubts_ends and ended.any()):
            return
        if function is None or _first_misfit(function, np.ones(ended.sum()), rows[ended]):
            self._doubts_ends = False
            why = f"{function.name} says no" if function else "the env has no compute_terminated"
            log.warning(
                f"An episode has terminated, and {why}. So buffer=hindsight takes it to end there "
                "under any goal, as after a fall. If reaching the goal ended it, "
                "compute_terminated(achieved_goal, desired_goal, info) must say so."
            )


def _first_misfit(function: GoalFunction, values: Array, rows: Array) -> tuple[float, float] | None:
    """Return a row's value and the function's other answer for that row, if there is such a row."""
    # Where a step brings a new goal, envs differ in which of the two it is paid for.
    for side in ("next_obs", "obs"):
        unfit = ~function.could_give(values, rows["next_obs"][ACHIEVED], rows[side][DESIRED])
        values, rows = values[unfit], rows[unfit]
    if not len(rows):
        return None
    return values[0], function(rows["next_obs"][ACHIEVED][:1], rows["obs"][DESIRED][:1])[0]
