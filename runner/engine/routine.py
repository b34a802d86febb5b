"""Graphs and other calls, run in a long series without Python between them."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from runner.core.spaces import Array
from runner.engine.cpu.native import NativeCall
from runner.engine.cpu.player import Player
from runner.engine.graphs import Compiled, Engine, Graph
from runner.engine.program import TorchCall
from runner.engine.trace import generator_id

RoutineStep: TypeAlias = Graph | NativeCall | Callable[[], None]


class Routine:
    """Runs its steps in a given order, with the very results of running them one at a time.

    The engine must have compiled for the CPU. A step in Python must not draw from the `Noise` of
    a graph among the steps, since that is drawn ahead.
    """

    def __init__(self, engine: Engine, steps: Sequence[RoutineStep]) -> None:
        self._engine, self._steps = engine, list(steps)
        forms = {each.graph: each for each in engine.compiled}
        self._graphs = {n: forms[step] for n, step in enumerate(steps) if isinstance(step, Graph)}
        self._in_use: list[Compiled] = []
        calls = [
            forms[each].calls if isinstance(each, Graph) else [self._watched(each)]
            for each in steps
        ]
        self._player = Player(calls, {id_ for g in self._graphs.values() for id_ in _busy(g)})
        self._repeated: tuple[Array, Array] = np.array([-1]), np.zeros(0, int)
        self.done = 0  # steps of the last order, which is less than all if one has raised

    def _watched(self, step: Callable[[], None]) -> Callable[[], None]:
        """A step in Python might change a global that a graph has taken for a constant."""

        def watched() -> None:
            step()
            self._engine.check_globals(self._in_use)

        return step if isinstance(step, NativeCall) else watched

    def repeat(self, times: int) -> None:
        """Run all the steps in turn, so many times."""
        if times != self._repeated[0][0]:
            count = len(self._steps)
            self._repeated = np.full(count, times), np.tile(np.arange(count), times)
        self._run(*self._repeated)

    def run(self, order: Array) -> None:
        """Run the steps that `order` names, by their numbers."""
        self._run(np.bincount(order, minlength=len(self._steps)), order)

    def _run(self, counts: Array, order: Array) -> None:
        self.done = 0
        self._in_use = [each for number, each in self._graphs.items() if counts[number]]
        if self._engine.may_replay(self._in_use):
            try:
                self._player.play(order, counts)
            finally:
                self.done = self._player.done
            return
        for number in order.tolist():
            step = self._steps[number]
            (step.run if isinstance(step, Graph) else step)()
            self.done += 1


def _busy(compiled: Compiled) -> list[int]:
    """Return the generators that the graph hands to torch for more than a plain draw."""
    calls = (node for node in compiled.traced.program.nodes if isinstance(node, TorchCall))
    given = (call.kwargs.get("generator") for call in calls if not call.is_draw)
    return [generator_id(each) for each in given if each is not None]
