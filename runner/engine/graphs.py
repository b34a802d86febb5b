"""Functions over fixed tensors, run eagerly or as compiled graphs that prove themselves."""

import functools
import logging
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch
from torch import nn

from runner.core import ranks
from runner.core.errors import TrainingError
from runner.engine.comparison import StepComparison
from runner.engine.cpu.cache import CompilerError, toolchain
from runner.engine.cpu.graph import CpuGraph
from runner.engine.cpu.native import RUNTIME, Team, loaded
from runner.engine.cuda import capture_on_cuda
from runner.engine.inspection import Traced, inspect, retrace
from runner.engine.program import UntraceableError
from runner.engine.python_state import PythonState

log = logging.getLogger(__name__)

COMPILE_ERRORS = (UntraceableError, CompilerError)
# A trace takes as long as hundreds of steps. At checkpoints they get this share of the run's time,
# and a fixed allowance. The comparison of one step is made at every checkpoint.
_RETRACE_SHARE, _RETRACE_ALLOWANCE = 0.003, 0.1
_MANY_CHANGES = 50

_Built = tuple[Callable[[], None], list[Callable[[], None]], str | None]  # as Compiled has them


class Graph:
    """A function over fixed tensors.

    `run()` calls the function, or once the engine has compiled it, its compiled form.
    """

    def __init__(self, name: str, function: Callable[[], None], owner: nn.Module | None) -> None:
        self.name, self.owner = name, owner
        self.function = function
        self.run = function


@dataclass
class Compiled:
    """A graph's compiled form, and how far it has been checked against the eager one."""

    graph: Graph
    traced: Traced
    replay: Callable[[], None]
    calls: list[Callable[[], None]]  # that a replay is made of
    source: str | None  # the C++
    comparison: StepComparison
    has_run: bool = False
    is_proven: bool = False  # on real data, and since the last change to the policy's attributes


class Engine:
    """Gathers a run's graphs, so that they are compiled together or not at all."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.graphs: list[Graph] = []
        self.compiled: list[Compiled] = []
        # If set, a graph that fails on its first real batch turns all eager, and this is told why.
        self.on_fallback: Callable[[str], None] | None = None
        self.team = Team()
        self._sources = {RUNTIME}
        self._checks: list[Callable[[], str | None]] = []
        self._changed: dict[str, None] = {}
        self._times_changed = 0

    @property
    def mode(self) -> str:
        return "compiled" if self.compiled else "eager"

    @property
    def is_native(self) -> bool:
        """Whether the graphs run as C++, and so hand-written C++ may be called beside them."""
        return bool(self.compiled) and self.compiled[0].source is not None

    def build_too(self, source: str, check: Callable[[], str | None] | None = None) -> None:
        """Have hand-written C++ built along with the graphs, so that a failure shows in time.

        `verify` calls `check`, which returns what that code gets wrong, if anything.
        """
        self._sources.add(source)
        self._checks += [check] if check else []

    def graph(
        self, name: str, function: Callable[[], None], owner: nn.Module | None = None
    ) -> Graph:
        """Add a function to those that are compiled together, and return its graph.

        `function` must take its inputs from, and leave its results in, tensors that stay.
        `owner` is the module whose code it runs, if that is not the model.
        """
        self.graphs.append(Graph(name, function, owner))
        return self.graphs[-1]

    def compile(self, model: nn.Module) -> None:
        """Compile all the graphs.

        If it raises, mostly UntraceableError or CompilerError, every graph is still eager.
        """
        if self.device.type == "cpu":
            toolchain()  # without a compiler, fail before the work of tracing
        for graph in self.graphs:
            graph.owner = model if graph.owner is None else graph.owner
        self._roots = {"": model} | {g.name: g.owner for g in self.graphs if g.owner is not model}
        traces = [_inspect(graph) for graph in self.graphs]
        tensors = {root: PythonState({"": root}).tensors for root in self._roots.values()}
        compiled = [
            Compiled(graph, traced, *built, StepComparison(traced.program, tensors[graph.owner]))
            for graph, traced, built in zip(self.graphs, traces, self._build(traces), strict=True)
        ]
        for each in compiled:
            if reason := self._disagreement(each, second_step=True):
                raise UntraceableError(f"{each.graph.name} cannot be compiled: {reason}")
        self._names = set[str]().union(*(traced.names for traced in traces))
        self._retrace_seconds, self._began = 0.0, time.monotonic()
        self._watch()
        self.compiled = compiled
        self._require_proofs()

    def _build(self, traces: list[Traced]) -> list[_Built]:
        if self.device.type != "cpu":
            pairs = zip(self.graphs, traces, strict=True)
            return [(capture_on_cuda(g.function, t.program), [], None) for g, t in pairs]
        graphs = [CpuGraph(traced.program) for traced in traces]
        if not all(graph.library.is_built() for graph in graphs):
            log.info("Compiling for this machine. Later runs of these shapes reuse the result.")
        with ThreadPoolExecutor(2) as pool:
            longest_first = sorted(graphs, key=lambda graph: -len(graph.text))
            links = pool.map(lambda graph: graph.link(self.team), longest_first)
            _ = [*pool.map(loaded, self._sources), *links]
        return [(graph.replay, graph.calls, graph.text) for graph in graphs]

    def _watch(self) -> None:
        self._state = PythonState(self._roots, self._names)
        # Any code can change a global or a class without being handed the policy.
        self._globals = PythonState(self._state.code, self._names)
        self._has_globals = bool(self._globals)

    def _require_proofs(self) -> None:
        for each in self.compiled:
            each.is_proven = False
            each.graph.run = functools.partial(self._prove_and_run, each)

    def is_current(self) -> bool:
        """Return whether there are compiled graphs, and nothing that they read has changed."""
        return bool(self.compiled) and self._state.is_current()

    def may_replay(self, graphs: Iterable[Compiled]) -> bool:
        """Return whether these graphs need no check before their next run."""
        is_proven = bool(self.compiled) and all(each.is_proven for each in graphs)
        return is_proven and self._globals.is_current()

    def check_globals(self, graphs: Iterable[Compiled]) -> None:
        """Raise if a global has changed, so that one of these graphs would now go wrong."""
        if self._has_globals and not self._globals.is_current():
            self._take_in_changes()
            for each in graphs:
                if reason := self._fault(each, trace_anew=True):
                    raise _stop(each.graph.name, reason, bool(self._changed))

    def notice_changes(self) -> None:
        """Call it after the user's code had the policy. A change is checked before it matters."""
        if self.compiled and not self._state.is_current():
            self._take_in_changes()

    def _take_in_changes(self) -> None:
        changes = self._state.changes() + ["a hook"] * self._state.has_new_hooks()
        self._watch()
        if changes:
            self._changed |= dict.fromkeys(changes)
            self._require_proofs()
            self._times_changed += 1
            if self._times_changed == _MANY_CHANGES:
                log.warning(
                    f"{changes[0]} keeps changing, and the policy is traced anew each time. "
                    "engine.mode=eager may be faster."
                )

    def _run_watched(self, compiled: Compiled) -> None:
        if self._globals.is_current():
            compiled.replay()
        else:
            self._take_in_changes()
            compiled.graph.run()

    def _prove_and_run(self, compiled: Compiled) -> None:
        graph = compiled.graph
        if not self._state.is_current():
            self._take_in_changes()
        if reason := self._fault(compiled, trace_anew=True):
            if self.on_fallback is None or compiled.has_run:
                raise _stop(graph.name, reason, bool(self._changed))
            self.compiled = []
            for each in self.graphs:
                each.run = each.function
            self.on_fallback(f"{graph.name} cannot be compiled: {reason}")
            graph.run()
            return
        self._watch()  # a trace may make hooks of its own
        compiled.has_run = compiled.is_proven = True
        watched = functools.partial(self._run_watched, compiled)
        graph.run = watched if self._has_globals else compiled.replay
        compiled.replay()

    def verify(self) -> None:
        """Raise unless each graph that is in use still does what its function does."""
        if not self.compiled:
            return
        in_use, began = [each for each in self.compiled if each.is_proven], time.monotonic()
        trace_anew = self._retrace_seconds <= (
            _RETRACE_ALLOWANCE + _RETRACE_SHARE * (began - self._began)
        )
        if self._state.changes() or self._state.has_new_hooks():  # at some unknown time
            self._take_in_changes()
            trace_anew = True
        for each in in_use:
            if reason := self._fault(each, trace_anew=trace_anew):
                raise _stop(each.graph.name, reason, bool(self._changed))
        for reason in filter(None, (check() for check in self._checks)):
            raise _stop("code", reason, changed=False)
        self._retrace_seconds += (time.monotonic() - began) * trace_anew
        if self._state.has_new_hooks():
            self._watch()

    def _fault(self, compiled: Compiled, *, trace_anew: bool) -> str | None:
        graph, traced = compiled.graph, compiled.traced
        assert graph.owner is not None
        try:
            if trace_anew and not traced.matches(retrace(graph.function, graph.owner, traced)):
                if changed := list(self._changed)[-3:]:
                    return f"{', '.join(changed)} changed after it was traced"
                return "it depends on a value in Python, which is no longer the one that was traced"
            return self._disagreement(compiled)
        except UntraceableError as error:
            return str(error)

    def _disagreement(self, compiled: Compiled, *, second_step: bool = False) -> str | None:
        if ranks.size() > 1 and self.device.type == "cuda":
            return None  # a captured graph would wait for the other ranks
        try:
            with ranks.alone():
                return compiled.comparison.difference(
                    compiled.graph.function, compiled.replay, second_step=second_step
                )
        except Exception as error:  # the user's code and torch may raise anything
            return f"a trial step raised {type(error).__name__} ({str(error).splitlines()[0]})"


def _inspect(graph: Graph) -> Traced:
    assert graph.owner is not None
    try:
        return inspect(graph.function, graph.owner)
    except UntraceableError as error:
        raise UntraceableError(f"{graph.name} cannot be traced: {error}") from error


def _stop(name: str, reason: str, changed: bool) -> TrainingError:
    cure = ", or keep what changes in a Rate or a buffer, and change that in place" * changed
    return TrainingError(
        f"Compiled {name} would go wrong: {reason}. Nothing since the last checkpoint was "
        f"saved. Resume with engine.mode=eager{cure}."
    )
