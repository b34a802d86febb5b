"""Keeps an off-policy run's normaliser up to date with each step's observations."""

import numpy as np

from runner.core import ranks
from runner.core.spaces import Array
from runner.core.spaces.padding import ITEMS
from runner.engine.cpu.native import row_copy
from runner.engine.graphs import Engine
from runner.engine.mirror import Mirror
from runner.engine.routine import RoutineStep
from runner.nets.normalizers import Normalizer


class ObservationFeed:
    """Adds observations to a normaliser: through a graph, where there is one for every env."""

    def __init__(self, normalizer: Normalizer, engine: Engine, like: Array) -> None:
        """`like` is an observation for each env."""
        self._normalizer, self._graph = normalizer, None
        # How many items a Sequence has depends on the data, which no graph may.
        is_fixed = not any(ITEMS in path for path in normalizer._paths)
        is_plain = type(normalizer) is Normalizer and normalizer._paths
        if is_plain and is_fixed and engine.device.type == "cpu" and ranks.size() == 1:
            self._seen = seen = Mirror(np.zeros(like.shape, like.dtype), engine.device)
            self._graph = engine.graph("normalizer", lambda: normalizer.add(seen.tensors))

    def add(self, obs: Array) -> None:
        """Merge these observations into the statistics."""
        if self._graph and len(obs) == len(self._seen.array):
            self._seen.array[...] = obs
            self._graph.run()
        else:
            self._normalizer.add(obs)

    def steps(self, obs: Array) -> list[RoutineStep]:
        """Return the steps of a Routine that add whatever `obs` holds when they run."""
        if self._graph is None:
            return [lambda: self.add(obs)]
        return [row_copy(self._seen.array, obs), self._graph]
