"""Traces a function, and refuses it unless a replay of the trace would do all that it does."""

import contextlib
import dataclasses
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn
from xxhash import xxh3_128_digest

from runner.core import ranks
from runner.core.noise import GlobalStreams
from runner.core.ownership import is_users
from runner.engine.escapes import Calls, TensorEscapes
from runner.engine.program import Program, TorchCall, UntraceableError
from runner.engine.python_state import PythonState
from runner.engine.trace import trace


@dataclasses.dataclass
class Traced:
    """A function's program, and what is needed to trace it again."""

    program: Program
    names: set[str]  # of the attributes and globals that its code may read
    rewritten: bool  # whether it can be traced only under TensorEscapes

    def __post_init__(self) -> None:
        self._signature = _signature(self.program)

    def matches(self, program: Program) -> bool:
        """Return whether another trace has recorded the same program."""
        theirs = _signature(program)
        return theirs == self._signature or repr(theirs) == repr(self._signature)  # for a NaN


def inspect(function: Callable[[], None], model: nn.Module) -> Traced:
    """Trace it under watch and then plainly, and return the trace if the two calls agree."""
    escapes, calls = TensorEscapes(), Calls()
    with _undone(model) as state:
        with calls.watched():
            watched = trace(function, escapes)
        for refusal in escapes.refusals:
            raise refusal
        names = calls.names()
        _refuse_side_effects(state)
        for path in state.iterators:
            if path.rpartition(".")[2].partition("[")[0] in names:
                raise UntraceableError(f"it uses the iterator {path}, whose position would freeze")
        for call in calls.outside:
            raise UntraceableError(f"it calls {call}, whose answer would freeze")
    traced = Traced(watched, names, escapes.has_rewritten)
    # Under a function mode, some of torch's layers leave out their fast paths.
    if not traced.matches(plain := retrace(function, model, traced)):
        traced = Traced(plain, names, traced.rewritten)
        if not traced.matches(retrace(function, model, traced)):
            raise UntraceableError("two calls did different things, so it keeps state in Python")
    return traced


def retrace(function: Callable[[], None], model: nn.Module, first: Traced) -> Program:
    """Trace the function again, as it was traced first."""
    with _undone(model) as state:
        mode = TensorEscapes() if first.rewritten else None
        program = trace(function, mode)
        _refuse_side_effects(state)
    return program


@contextlib.contextmanager
def dry_run(model: nn.Module) -> Iterator[None]:
    """Undo whatever the policy's code does inside the block, whether it can be traced or not."""
    state, streams = PythonState({"": model}, draws=True), GlobalStreams.state_dict()
    kept = [(tensor, tensor.data, tensor.detach().clone()) for tensor in state.tensors.values()]
    grads = [(p, p.grad if p.grad is None else p.grad.clone()) for p in model.parameters()]
    try:
        with ranks.alone():
            yield
    finally:
        state.undo()
        GlobalStreams.load_state_dict(streams)
        for tensor, memory, values in kept:
            tensor.data = memory if memory.equal(values) else memory.copy_(values)
        for parameter, grad in grads:
            parameter.grad = grad


@contextlib.contextmanager
def _undone(model: nn.Module) -> Iterator[PythonState]:
    """Undo what a trace does in Python, and turn any failure into a reason with its place."""
    state = PythonState({"": model}, draws=True)
    try:
        with ranks.alone():
            yield state
    except Exception as error:  # the user's code and torch may raise anything
        first_line = str(error).strip().partition("\n")[0].rstrip(".")
        known = isinstance(error, UntraceableError)
        reason = first_line if known else f"it raised {type(error).__name__} ({first_line})"
        raise UntraceableError(reason + _place(error)) from error
    finally:
        state.undo()


def _place(error: Exception) -> str:
    steps = list(traceback.walk_tb(error.__traceback__))
    for frame, line in reversed(steps):
        if is_users(frame.f_globals.get("__name__")):
            return f", at {Path(frame.f_code.co_filename).name} line {line}"
    return ""


def _refuse_side_effects(state: PythonState) -> None:
    """A replay repeats the tensor operations alone, so state kept in Python would freeze."""
    for generator in state.drawn_from():
        raise UntraceableError(f"it draws from {generator}, not from torch's")
    for path in state.assignments():
        raise UntraceableError(f"it assigns to {path}; change a buffer in place instead")


def _signature(program: Program) -> list[Any]:
    """Return what must be equal in two traces of one function."""
    nodes = [
        dataclasses.replace(node, kwargs={**node.kwargs, "generator": None})
        if isinstance(node, TorchCall) and "generator" in node.kwargs
        else node
        for node in program.nodes
    ]
    memory = [
        _digest(storage) if index in program.constants else storage.data_ptr()
        for index, storage in program.outside.items()
    ]
    return [nodes, memory, program.generator_ids]


def _digest(storage: torch.UntypedStorage) -> bytes:
    content = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
    return xxh3_128_digest(content.cpu().numpy().data)
