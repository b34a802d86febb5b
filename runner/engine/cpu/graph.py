"""A traced program on the CPU: stretches of compiled code, with calls to torch between them."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from runner.core import trees
from runner.engine.cpu.cache import Library
from runner.engine.cpu.codegen import CppSource
from runner.engine.cpu.native import NativeCall, Team
from runner.engine.optimize import lay_out, optimize
from runner.engine.program import Program, TorchCall
from runner.engine.views import View


@dataclass(frozen=True, eq=False)
class Draw:
    """A call that fills `out` with noise from a generator."""

    fill: Callable[..., Tensor]
    out: Tensor
    generator: torch.Generator

    def __call__(self) -> None:
        self.fill(self.out, generator=self.generator)


class CpuGraph:
    """A program's C++, and the plan by which it takes turns with calls to torch."""

    def __init__(self, program: Program) -> None:
        self._program = program
        nodes = optimize(program)
        self._offsets, size = lay_out(program, nodes)
        self._arena = torch.zeros(size, dtype=torch.uint8).untyped_storage()
        self._source = CppSource(self._offsets)
        self._plan: list[TorchCall | str] = []
        for is_call, run in itertools.groupby(nodes, lambda node: isinstance(node, TorchCall)):
            stretch: list[Any] = list(run)
            self._plan += stretch if is_call else [self._source.add_entry(stretch)]
        self.text = self._source.text()
        self.library = Library(self.text)
        self.calls: list[Callable[[], None]] = []

    def link(self, team: Team) -> None:
        """Build the code, unless it is cached, and bind `calls` to this process's tensors."""
        library = self.library.load()
        storages = [self._arena, *(self._program.outside[n] for n in self._source.outside)]
        at = team.fields, *(storage.data_ptr() for storage in storages)
        self.calls = [
            NativeCall(library, step, *at) if isinstance(step, str) else self._bind(step)
            for step in self._plan
        ]

    def replay(self) -> None:
        """Run the program once."""
        for call in self.calls:
            call()

    def _bind(self, call: TorchCall) -> Callable[[], None]:
        args, kwargs = trees.mapped(View, self._tensor, (call.args, call.kwargs))
        if call.is_draw and kwargs.get("generator") is not None:
            return Draw(call.function, args[0], kwargs["generator"])
        function = functools.partial(call.function, *args, **kwargs)
        copies = [(n, self._tensor(view)) for n, view in enumerate(call.results) if view]

        def step() -> None:
            returned = function()
            for n, target in copies:
                target.copy_(returned[n] if isinstance(returned, list | tuple) else returned)

        return step

    def _tensor(self, value: View) -> Any:
        storage = self._program.outside.get(value.storage, self._arena)
        offset = self._offsets.get(value.storage, 0) // value.dtype.itemsize + value.offset
        empty: Any = torch.empty(0, dtype=value.dtype)
        return empty.set_(storage, offset, value.shape, value.strides)
