"""Functions over fixed tensors, run eagerly or replayed as compiled graphs."""

import dataclasses
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import torch
from torch import nn

from runner.engine.cache import CompilerError, toolchain
from runner.engine.cpu import CpuGraph
from runner.engine.cuda import capture_on_cuda
from runner.engine.program import Program, TorchCall, UntraceableError
from runner.engine.trace import trace
from runner.errors import TrainingError

log = logging.getLogger(__name__)

PythonState: TypeAlias = dict[tuple[nn.Module, str, str], Any]  # by module, its path, and name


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
        self._traced: list[list[Any]] = []
        self._python_state: PythonState = {}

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
        self._traced = [_essence(program) for program in programs]
        self._python_state = _python_state(model)

    def check_current(self, model: nn.Module) -> None:
        """Fail if an attribute has changed since the graphs took its value for a constant."""
        changed = _changed(self._python_state, model) if self._traced else []
        if not changed:
            return
        for graph, traced in zip(self.graphs, self._traced, strict=True):
            if _essence(trace(graph.function, torch.get_num_threads())) != traced:
                raise TrainingError(
                    f"The policy's {', '.join(map(_name, changed))} changed, but the compiled "
                    f"{graph.name} has the old value. Keep it in a Rate, or in a buffer that is "
                    "changed in place, or use engine.mode=eager."
                )
        self._python_state = _python_state(model)


COMPILE_ERRORS = (UntraceableError, CompilerError)


def _build(programs: list[Program]) -> list[Callable[[], None]]:
    graphs = [CpuGraph(program) for program in programs]
    if not all(graph.library.is_built() for graph in graphs):
        log.info("Compiling for this machine. Later runs of these shapes reuse the result.")
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(CpuGraph.link, graphs))


def _trace_repeatably(graph: Graph, model: nn.Module) -> Program:
    """A replay repeats the tensor operations alone, so state kept in Python would freeze."""
    before = _python_state(model)
    try:
        first, second = (trace(graph.function, torch.get_num_threads()) for _ in range(2))
        for key in _changed(before, model):
            raise UntraceableError(f"it assigns to {_name(key)}; change a buffer in place instead")
        if _essence(first) != _essence(second):
            raise UntraceableError("two calls did different things, so it keeps state in Python")
    except UntraceableError as error:
        for key in _changed(before, model):  # so that an eager run starts as if untraced
            module, _, name = key
            if key in before:
                setattr(module, name, before[key])
            else:
                delattr(module, name)
        raise UntraceableError(f"{graph.name} cannot be traced: {error}") from error
    return first


def _python_state(model: nn.Module) -> PythonState:
    return {
        (module, path, name): value
        for path, module in model.named_modules()
        for name, value in [*vars(module).items(), *module.named_buffers(recurse=False)]
        if name != "training"
    }


def _changed(before: PythonState, model: nn.Module) -> list[tuple[nn.Module, str, str]]:
    def same(old: Any, new: Any) -> bool:
        return old is new or (isinstance(old, int | float | str) and old == new)

    now = _python_state(model)
    return [key for key in now if key not in before or not same(before[key], now[key])]


def _name(key: tuple[nn.Module, str, str]) -> str:
    return f"{key[1]}.{key[2]}".lstrip(".")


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
