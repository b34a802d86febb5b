"""Functions over fixed tensors, run eagerly or replayed as compiled graphs."""

import dataclasses
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import nn

from runner.engine.cache import CompilerError, toolchain
from runner.engine.cpu import CpuGraph
from runner.engine.cuda import capture_on_cuda
from runner.engine.program import Program, TorchCall, UntraceableError
from runner.engine.trace import trace

log = logging.getLogger(__name__)


class Graph:
    """`run()` calls the function, or once the engine has compiled it, its compiled form."""

    def __init__(self, name: str, function: Callable[[], None]) -> None:
        self.name = name
        self.function = function
        self.run = function


class Engine:
    """Gathers a run's graphs, so that they are compiled together or not at all."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.graphs: list[Graph] = []

    def graph(self, name: str, function: Callable[[], None]) -> Graph:
        """`function` must take its inputs from, and leave its results in, tensors that stay."""
        self.graphs.append(Graph(name, function))
        return self.graphs[-1]

    def compile(self, model: nn.Module) -> None:
        """Raises UntraceableError or CompilerError, and then every graph is still eager."""
        on_cpu = self.device.type == "cpu"
        if on_cpu:
            toolchain()  # without a compiler, fail before the work of tracing
        programs = [_trace_repeatably(graph, model) for graph in self.graphs]
        if on_cpu:
            compiled = _build(programs)
        else:
            pairs = zip(self.graphs, programs, strict=True)
            compiled = [capture_on_cuda(graph.function, program) for graph, program in pairs]
        for graph, run in zip(self.graphs, compiled, strict=True):
            graph.run = run


COMPILE_ERRORS = (UntraceableError, CompilerError)


def _build(programs: list[Program]) -> list[Callable[[], None]]:
    graphs = [CpuGraph(program) for program in programs]
    with ThreadPoolExecutor(4) as pool:
        builds = [pool.submit(graph.link) for graph in graphs]
        if not all(graph.library.is_built() for graph in graphs):
            log.info("Compiling for this machine. Later runs of these shapes reuse the result.")
        return [build.result() for build in builds]


def _trace_repeatably(graph: Graph, model: nn.Module) -> Program:
    """A replay repeats the tensor operations alone, so state kept in Python would freeze."""
    before = _python_state(model)
    try:
        first, second = (trace(graph.function, torch.get_num_threads()) for _ in range(2))
        for (owner, key), (_, value) in _python_state(model).items():
            if (owner, key) not in before or not _same(before[owner, key][1], value):
                name = f"{owner}.{key}".lstrip(".")
                raise UntraceableError(f"it assigns to {name}; change a buffer in place instead")
        if _essence(first) != _essence(second):
            raise UntraceableError("two calls did different things, so it keeps state in Python")
    except UntraceableError as error:
        modules = dict(model.named_modules())
        for (owner, key), (module, value) in _python_state(model).items():
            if (owner, key) not in before:
                delattr(module, key)
            elif owner in modules and not _same(before[owner, key][1], value):
                setattr(module, key, before[owner, key][1])
        raise UntraceableError(f"{graph.name} cannot be traced: {error}") from error
    return first


def _python_state(model: nn.Module) -> dict[tuple[str, str], tuple[nn.Module, Any]]:
    return {
        (owner, key): (module, value)
        for owner, module in model.named_modules()
        for key, value in [*vars(module).items(), *module.named_buffers(recurse=False)]
        if key != "training"
    }


def _same(old: Any, new: Any) -> bool:
    return old is new or (isinstance(old, int | float | str) and old == new)


def _essence(program: Program) -> list[Any]:
    """What must be equal in two traces of one function."""
    nodes = [
        dataclasses.replace(node, kwargs={**node.kwargs, "generator": None})
        if isinstance(node, TorchCall)
        else node
        for node in program.nodes
    ]
    memory = [
        storage.tolist() if index in program.constants else storage.data_ptr()
        for index, storage in program.outside.items()
    ]
    return [repr(nodes), memory]  # as text, a NaN equals itself
