"""Holds whole arrays of observations to their space, as the other pools do one by one."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.core.errors import TrainingError
from runner.core.spaces import Array, Space, leaves, pick
from runner.core.spaces.conformance import MisfitError, bounds_of, checker, choice_checker
from runner.core.spaces.masks import MASK, choice_sizes
from runner.core.spaces.records import as_value
from runner.envs.tensor.calls import Leaves, by_row, label


class ValueCheck:
    """Refuses whole numbers that are out of range or have fractions, and masks with no action.

    `first` is a batch of observations, for their types. Floats are left to the collector.
    """

    def __init__(self, name: str, space: Space, action_space: Space, first: Leaves) -> None:
        self._name, self._space = name, space
        self._check = checker(space, action_space)
        self._check_choice = choice_checker(space, action_space)
        self._starts = np.cumsum([0, *choice_sizes(action_space)[:-1]])
        self._ranges: dict[tuple[str, ...], tuple[Any, Any]] = {}
        # Where a cast may change a value, its record would not show that. These keep such values.
        self._lost: dict[tuple[str, ...], tuple[Tensor, int, int]] = {}
        for path, leaf in leaves(space):
            dtype: Any = np.dtype(leaf.dtype)
            if dtype.kind == "f":
                continue
            limits = None if dtype.kind == "b" else np.iinfo(dtype)
            least, most = (limits.min, limits.max) if limits else (0, 1)
            low, high = bounds_of(leaf)
            is_mask = self._check_choice and path == (MASK,)  # any number but 0 allows an action
            if not is_mask and (np.any(low != least) or np.any(high != most)):
                self._ranges[path] = low, high
            if not np.can_cast(first[path].numpy().dtype, dtype):
                self._lost[path] = torch.zeros(first[path].shape, dtype=torch.float64), least, most
        self.is_needed = bool(self._ranges or self._lost or self._check_choice)

    def note_casts(self, obs: Leaves, stored: Tensor) -> None:
        """Keep each value of the `stored` rows that its record cannot hold. It can be traced."""
        for path, (lost, least, most) in self._lost.items():
            value = obs[path].double()
            changes = (value < float(least)) | (value > float(most)) | (value != value.floor())
            lost.copy_(value.where(changes & by_row(stored, value), lost))

    def __call__(self, records: Array, env_ids: Array, over: Array | None = None) -> None:
        """Raise a TrainingError for a misfit. `records` is [rounds, envs] of the envs `env_ids`.

        A mask may be empty where the episode is `over`.
        """
        for path, (lost, _, _) in self._lost.items():
            if (values := lost.numpy()).any():  # 0 survives every cast
                place = tuple(np.argwhere(values)[0])
                value = values[place]
                cause = "is out of range" if value.is_integer() else "has fractions"
                raise TrainingError(
                    f"{self._name} (env {place[0]}): {label('observation', path)} {cause}, which "
                    f"would be cut off: it holds {value:g}, and its space is "
                    f"{dict(leaves(self._space))[path]}."
                )
        for path, (low, high) in self._ranges.items():
            values = pick(records, path)
            self._explain(self._check, records, env_ids, (values < low) | (values > high))
        if self._check_choice:
            stuck: Any = ~np.logical_or.reduceat(records[MASK] != 0, self._starts, axis=-1).all(-1)
            self._explain(
                self._check_choice, records, env_ids, stuck if over is None else stuck & ~over
            )

    def _explain(
        self, check: Callable[[Any], None], records: Array, env_ids: Array, faults: Array
    ) -> None:
        """Have the check of a single observation put the first fault into words."""
        if faults.any():
            turn, place = np.argwhere(faults)[0][:2]
            try:
                check(as_value(self._space, records[turn, place : place + 1]))
            except MisfitError as error:
                raise TrainingError(f"{self._name} (env {env_ids[place]}): {error}.") from error
