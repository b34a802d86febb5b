"""Rounds, in which each env takes a step, with no Python but the envs' own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from runner.collect.actors import PolicyActor
from runner.collect.collector import Collector, float_fields
from runner.collect.steps import Summary
from runner.core.spaces import Array
from runner.core.spaces.records import EXTRAS
from runner.engine.cpu.native import Tape, finite_check, row_copy, row_zeroing
from runner.engine.graphs import Engine
from runner.engine.routine import Routine, RoutineStep
from runner.envs.episode import Episode
from runner.envs.pools.base import BlockingPool
from runner.envs.pools.tensor import TensorPool

_MOST_BYTES = 1 << 22  # of the rows that one native call records
_LARGEST_ROW = 1 << 13  # bytes. Recording a larger one costs more than the Python that it saves.


class NativeRounds(ABC):
    """A collector's rounds, as the steps of a Routine.

    They run the graphs that the collector runs, and so give the same bits. What the collector
    checks and counts at each step is recorded, and done for all the rounds afterwards.
    """

    def __init__(self, collector: Collector, actor: PolicyActor, engine: Engine) -> None:
        self._collector, self._actor, self._engine = collector, actor, engine
        self.rows = collector._rows  # of the latest round
        self.most = max(1, _MOST_BYTES // self.rows.nbytes)  # rounds at a time
        self._recorded = [(Tape(), each) for each in (self.rows, actor._actions.array)]

    @staticmethod
    def of(collector: Collector, actor: PolicyActor, engine: Engine) -> "NativeRounds | None":
        """Return the kind that fits the collector's envs, if any does."""
        if engine.device.type != "cpu" or not isinstance(collector.envs, BlockingPool):
            return None
        if isinstance(collector.envs, TensorPool):
            return TensorRounds(collector, actor, engine)
        is_small = collector.row_type.itemsize <= _LARGEST_ROW
        return PythonRounds(collector, actor, engine) if is_small else None

    @abstractmethod
    def _starting(self) -> list[RoutineStep]:
        """Return the steps that put new episodes' first observations among the collector's."""

    @abstractmethod
    def _stepping(self) -> list[RoutineStep]:
        """Return the steps that give the actor's actions to the envs, and fill the pool's rows."""

    @abstractmethod
    def _episodes(self, history: list[Array]) -> list[Episode]:
        """Return the episodes that ended in the recorded rounds."""

    @cached_property
    def steps(self) -> list[RoutineStep]:
        """One round. The engine must have compiled."""
        collector, actor, rows = self._collector, self._actor, self.rows
        own, chosen, obs = collector.envs.rows, actor._actions.array, collector._obs
        steps = [*self._starting(), row_copy(actor._obs.array, obs), row_copy(own["obs"], obs)]
        steps += [actor._graph, row_copy(own["action"], chosen["stored"]), *self._stepping()]
        steps.append(row_copy(obs, own["next_obs"]))
        if rows is not own:
            steps += [row_copy(rows[name], own[name]) for name in own.dtype.names or ()]
            steps.append(row_copy(rows[EXTRAS], chosen[EXTRAS]))
        if actor._stateful:
            carried = [(actor._state.numpy(), actor._next_state.numpy())]
            carried += [(actor._rewards.array, rows["reward"])] * bool(actor.fed_back)
            for to, source in carried:
                steps.append(row_copy(to, source))
                steps += [row_zeroing(to, rows[flag]) for flag in ("terminated", "truncated")]
        steps += [tape.writer(source) for tape, source in self._recorded]
        return [*steps, finite_check(own, collector._finite.places)]

    @cached_property
    def _routine(self) -> Routine:
        return Routine(self._engine, self.steps)

    def take(self, rounds: int, count: Callable[[Summary], None]) -> None:
        """Take this many rounds, add them to the collector's store, and hand them to `count`."""
        store = self._collector.buffer
        assert store is not None
        for start in range(0, rounds, self.most):
            some = min(self.most, rounds - start)
            with self.recording(some, count) as rows:
                self._routine.repeat(some)
            store.add(self._collector._all * some, rows.reshape(-1))

    @contextmanager
    def recording(self, rounds: int, count: Callable[[Summary], None]) -> Iterator[Array]:
        """Yield room for the rows of the rounds that the block runs. Then check and count them."""
        self._collector._start_all()
        history = [np.empty((rounds, *each.shape), each.dtype) for _, each in self._recorded]
        for (tape, _), array in zip(self._recorded, history, strict=True):
            tape.load(array)
        try:
            yield history[0]
        finally:  # a bad value is the likely cause of any error, and says more
            if done := self._recorded[0][0].used // self.rows.nbytes:
                count(self._take_in([array[:done] for array in history]))

    def _take_in(self, history: list[Array]) -> Summary:
        collector, (rows, chosen, *_) = self._collector, history
        collector.steps += rows[:-1].size
        if not all(np.isfinite(each).all() for each in float_fields(collector.envs.rows).values()):
            collector._report_non_finite(collector._all)  # the routine has stopped at that round
        collector.steps += len(self.rows)
        episodes = self._episodes(history)
        for side in ("obs", "next_obs"):
            collector.bounds.look_at(rows[side])
        if self._actor.saturation:
            self._actor.saturation.count(chosen["env"])
        return Summary(rows.size, episodes)


class PythonRounds(NativeRounds):
    """For envs that are stepped in Python. The routine comes back to it for them alone."""

    def __init__(self, collector: Collector, actor: PolicyActor, engine: Engine) -> None:
        super().__init__(collector, actor, engine)
        self._ended: list[Episode] = []

    def _starting(self) -> list[RoutineStep]:
        return [self._collector._start_all]

    def _stepping(self) -> list[RoutineStep]:
        collector, actions = self._collector, self._actor._actions.array["env"]

        def step() -> None:
            if ended := collector._blocking.step(collector._all, actions):
                collector._unstarted.update(ended)
                self._ended += filter(None, ended.values())

        return [step]

    def _episodes(self, history: list[Array]) -> list[Episode]:
        episodes, self._ended = self._ended, []
        return episodes


class TensorRounds(NativeRounds):
    """For envs that are written in torch. Their step is a graph, which also resets them."""

    def __init__(self, collector: Collector, actor: PolicyActor, engine: Engine) -> None:
        super().__init__(collector, actor, engine)
        assert isinstance(collector.envs, TensorPool)
        self._pool = pool = collector.envs
        self._graph = graph = engine.graph("env", pool.step_all, pool.env)
        pool.run_step = lambda: graph.run()  # which the engine replaces as it compiles
        self._recorded.append((Tape(), pool.outcomes))

    def _starting(self) -> list[RoutineStep]:
        return [row_copy(self._collector._obs, self._pool.waiting)]

    def _stepping(self) -> list[RoutineStep]:
        return [row_copy(self._pool.actions, self._actor._actions.array["env"]), self._graph]

    def _episodes(self, history: list[Array]) -> list[Episode]:
        rows, _, outcomes = history
        self._pool.check(rows)
        ended = rows[-1]["terminated"] | rows[-1]["truncated"]
        self._collector._unstarted.update(np.flatnonzero(ended).tolist())
        return self._pool.episodes_in(rows, outcomes)
