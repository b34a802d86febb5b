"""Writes out what the engine has compiled, for a person to read."""

import dataclasses
import logging
from collections import Counter
from enum import Enum
from pathlib import Path
from typing import Any

from runner.core.files import write_text
from runner.engine.cpu.cache import prelude
from runner.engine.graphs import Engine
from runner.engine.ops import Expr
from runner.engine.optimize import optimize
from runner.engine.program import Fused, Map, Node, Program, TorchCall
from runner.engine.views import View

log = logging.getLogger(__name__)

_LEGEND = "# sN outlives a call and tN does not. A view is storage+offset:type[shape]/[strides].\n"


def left_to_torch(program: Program) -> Counter[str]:
    """Return how often one call of the program runs each operation that has no C++ form."""
    return Counter(_name(node) for node in program.nodes if isinstance(node, TorchCall))


def dump(engine: Engine, folder: Path) -> None:
    """Write each graph's operations and C++, and one list of what torch still runs."""
    if not engine.compiled:
        log.warning("engine.dump has nothing to write, since this run is eager.")
        return
    folder.mkdir(exist_ok=True)
    summary = []
    for number, compiled in enumerate(engine.compiled):
        name, program = f"{number}-{compiled.graph.name}", compiled.traced.program
        lines = (_describe(node, program) + "\n" for node in optimize(program))
        write_text(folder / f"{name}.txt", _LEGEND + "".join(lines))
        if compiled.source is None:
            summary.append(f"{name}: all, as one CUDA graph\n")
            continue
        write_text(folder / f"{name}.cpp", prelude() + compiled.source)
        calls = ", ".join(f"{call} ({n})" for call, n in left_to_torch(program).most_common())
        summary.append(f"{name}: {calls or 'nothing'}\n")
    write_text(folder / "left-to-torch.txt", "".join(summary))


def _name(call: TorchCall) -> str:
    return call.function.__name__.partition(".")[0]


def _describe(value: Node | Any, program: Program) -> str:
    def each(items: Any) -> str:
        return ", ".join(_describe(item, program) for item in items)

    match value:
        case View(storage, dtype, shape, strides, offset):
            place = f"{'s' if storage in program.outside else 't'}{storage}+{offset}"
            return f"{place}:{str(dtype).removeprefix('torch.')}{list(shape)}/{list(strides)}"
        case Map(out, expr):
            return f"{_describe(out, program)} = {_describe(expr, program)}"
        case Expr(op, operands, leaf):
            return f"{op.name.lower()}({each(operands)})" if operands else _describe(leaf, program)
        case Enum():
            return value.name.lower()
        case Fused(maps):
            return "\n  ".join(["loop", *(_describe(part, program) for part in maps)])
        case TorchCall(_, args, _, results):
            return (
                f"torch {_name(value)}({each(args)}) -> {each(filter(None, results)) or 'in place'}"
            )
        case list() | tuple():
            return f"[{each(value)}]"
    if dataclasses.is_dataclass(value):
        parts = (f"{key}={_describe(part, program)}" for key, part in vars(value).items())
        return f"{type(value).__name__.lower()} {' '.join(parts)}"
    return str(value)
