"""Makes a long series of calls from C, and comes back to Python only for those that need it."""

import ctypes
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

import numpy as np

from runner.core.spaces import Array
from runner.engine.cpu.graph import Draw
from runner.engine.cpu.native import RUNTIME, NativeCall, address_of, loaded, out_of_range
from runner.engine.cpu.noise_ahead import NoiseAhead
from runner.engine.trace import generator_id

_ORDER, _DONE = 2, 4  # fields of runtime.cpp's Playing
_ENDED = -1


class Player:
    """Runs steps, each a list of calls, in any order. Their noise is drawn ahead where it can be.

    `busy` has the generators that something other than a Draw takes numbers from.
    """

    def __init__(self, steps: Sequence[Sequence[Callable[[], None]]], busy: Collection[int]):
        self._calls = [call for step in steps for call in step]
        self._starts = np.cumsum([0, *map(len, steps)])
        self._noise: list[tuple[NoiseAhead, Array]] = []  # with how many numbers each step takes
        draws = defaultdict[int, dict[int, Draw]](dict)
        for number, call in enumerate(self._calls):
            if isinstance(call, Draw) and generator_id(call.generator) not in busy:
                draws[generator_id(call.generator)][number] = call
        for found in draws.values():
            self._draw_ahead(found)
        self._table = np.zeros((len(self._calls), 2), np.int64)
        for row, call in zip(self._table, self._calls, strict=True):
            if isinstance(call, NativeCall):
                row[:] = address_of(call.function), ctypes.addressof(call.argument)
        self._playing = NativeCall(loaded(RUNTIME), "play", self._table, self._starts, 0, 0, 0, 0)

    def _draw_ahead(self, draws: dict[int, Draw]) -> None:
        if noise := NoiseAhead.of(list(draws.values())):
            taken = np.zeros(len(self._starts) - 1, np.int64)
            for number, draw in draws.items():
                self._calls[number] = noise.tape.reader(draw.out)
                taken[self._starts.searchsorted(number, side="right") - 1] += draw.out.numel()
            self._noise.append((noise, taken))

    @property
    def done(self) -> int:
        """How many steps of the last order were completed."""
        return int(self._playing.argument[_DONE])

    def play(self, order: Array, counts: Array) -> None:
        """Run the steps that `order` names. `counts` says how often it names each."""
        for noise, taken in self._noise:
            noise.draw(int(counts @ taken))
        order = np.ascontiguousarray(order, np.int64)
        play, state, calls = self._playing.function, self._playing.argument, self._calls
        state[_ORDER:] = [address_of(order), len(order), 0, 0]
        while (number := play(state)) >= 0:
            calls[number]()
        if number != _ENDED:
            raise out_of_range()
