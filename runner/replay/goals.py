"""An env's `compute_reward` and `compute_terminated`, called safely on batches of goals."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

import numpy as np

from runner.core.errors import UsageError, describe_error
from runner.core.spaces import Array, Space

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"

GoalMethod: TypeAlias = Callable[[Any, Any, Any], Any]

_FEWEST_FOR_A_BATCH = 8
_ROUNDING = 2.0**-21  # a few times float32's relative error
_RELATIVE, _ABSOLUTE = 1e-4, 1e-6  # how far two answers may differ, and yet be the same


class _NoInfo(dict[str, Any]):
    """Stands for a step's info. An empty dict would answer `get` with a default, in silence."""

    def _refuse(self, key: object, *_: object) -> NoReturn:
        raise _InfoError(key)

    __getitem__ = __contains__ = get = _refuse


class _InfoError(Exception):
    """The info has been asked for a key."""


class GoalFunction:
    """Gives one number for each pair of an achieved and a desired goal.

    The method's answer for a single pair is what counts. Its answer for a whole batch is taken only
    if the rows that are most likely to show a fault agree with that.
    """

    def __init__(self, method: GoalMethod, name: str, space: Space) -> None:
        self._method, self.name, self._dtype = method, name, np.dtype(space.dtype)

    def __call__(self, achieved: Array, desired: Array) -> Array:
        # With as many rows as a goal has entries, a sum over the wrong axis has the right shape.
        is_large = len(achieved) >= _FEWEST_FOR_A_BATCH and len(achieved) not in achieved.shape[1:]
        answers = self._at_once(achieved, desired) if is_large else None
        return self._one_by_one(achieved, desired) if answers is None else answers

    def _at_once(self, achieved: Array, desired: Array) -> Array | None:
        try:
            given = self._method(*self._copies(achieved, desired), [_NoInfo()] * len(achieved))
            answers = np.asarray(given, np.float64)
        except Exception:  # it takes one pair at a time
            return None
        if answers.shape != (len(achieved),) or not np.isfinite(answers).all():
            return None
        nearest = (achieved != desired).reshape(len(achieved), -1).sum(1).argmin()
        probes = list({answers.argmin(), answers.argmax(), nearest})
        singly = self._one_by_one(achieved[probes], desired[probes])
        return answers if (abs(answers[probes] - singly) <= _slack(singly)).all() else None

    def _one_by_one(self, achieved: Array, desired: Array) -> Array:
        method, info = self._method, _NoInfo()
        try:
            given = [
                method(a, d, info) for a, d in zip(*self._copies(achieved, desired), strict=True)
            ]
        except _InfoError as error:
            raise UsageError(
                f"{self.name} reads info[{error.args[0]!r}], and buffer=hindsight keeps no infos. "
                f"Put what it needs into {ACHIEVED} and {DESIRED}."
            ) from None
        except Exception as error:  # the env's own, of any kind
            raise UsageError(
                f"buffer=hindsight called {self.name}({ACHIEVED}, {DESIRED}, info), and it "
                f"failed: {describe_error(error)}"
            ) from error
        try:
            answers = np.array(given, np.float64).reshape(len(achieved))
        except (TypeError, ValueError):
            odd = given[0]
        else:
            if np.isfinite(answers).all():
                return answers
            odd = given[np.isfinite(answers).argmin()]
        raise UsageError(f"{self.name} must return one finite number for one goal, not {odd!r}.")

    def _copies(self, achieved: Array, desired: Array) -> tuple[Array, Array]:
        """Return the goals in the env's own type, and free for it to change."""
        return achieved.astype(self._dtype), desired.astype(self._dtype)

    def could_give(self, values: Array, achieved: Array, desired: Array) -> Array:
        """Return whether each value is its answer, but for the rounding of the stored goals."""
        answers = [self(achieved, desired)]
        fits: Array = abs(answers[0] - values) <= _slack(values)
        if fits.all() or self._dtype != np.float64:
            return fits
        # Rounding to float32 may have carried a goal across a threshold.
        nudge = _ROUNDING * (abs(achieved) + abs(desired)) * np.sign(achieved - desired)
        answers += [self(achieved.astype(np.float64) + way, desired) for way in (nudge, -nudge)]
        low, high = np.min(answers, 0) - _slack(values), np.max(answers, 0) + _slack(values)
        return np.asarray((low <= values) & (values <= high))


def _slack(values: Array) -> Array:
    return _ABSOLUTE + _RELATIVE * abs(values)
