"""Turns one aten operation into nodes that have a C++ form. None leaves it to torch."""

import functools
import math
from typing import Any

import torch

from runner.engine.formulas import (
    COMPARISONS,
    FOR_ANY_TYPE,
    FOR_FLOATS,
    FOR_INTEGERS,
    LOGICAL,
    Formula,
)
from runner.engine.ops import Op, as_expr
from runner.engine.program import (
    C_TYPES,
    Indexed,
    Map,
    Matmul,
    Move,
    Node,
    Reduce,
    Reduction,
    views_in,
)
from runner.engine.views import View

_DEEPEST_PRODUCT = 2**16  # terms in one sum, beyond which a running float32 total loses digits

_COPIES = {"clone": "self", "_to_copy": "self", "copy": "src", "fill": "value"}
_COPIES |= dict.fromkeys(("full", "full_like", "new_full"), "fill_value") | {"scalar_tensor": "s"}
_FILLS = dict.fromkeys(("zero", "zeros", "zeros_like", "new_zeros"), 0)
_FILLS |= dict.fromkeys(("ones", "ones_like", "new_ones"), 1)


def lower(name: str, args: dict[str, Any], out: View) -> list[Node] | None:
    """Return the nodes that do one aten operation, or None to leave it to torch."""
    if any(view.dtype not in C_TYPES or view.size == 0 for view in views_in([args, out])):
        return None
    if name in _COPIES:
        return [copy(out, args[_COPIES[name]])]
    if name in _FILLS:
        return [copy(out, _FILLS[name])]
    if name in ("cat", "stack"):
        return _join(args["tensors"], args["dim"] % len(out.shape), out, stack=name == "stack")
    if name in ("sum", "mean", "amax", "amin", "argmax", "argmin"):
        return _reduce(name, args, out)
    if name in ("mm", "addmm", "bmm", "baddbmm"):
        return _matmul(args, out)
    if name in ("gather", "scatter", "scatter_add"):
        return _indexed(name, args, out)
    return _elementwise(name, args, out)


def _map(out: View, formula: Formula, args: dict[str, Any], dtype: torch.dtype) -> Map:
    def operand(value: Any) -> Any:
        if isinstance(value, View):
            return as_expr(value.expand(out.shape).squeeze())
        return as_expr(value) if isinstance(value, int | float) else value

    code = formula.__code__
    operands = (operand(args[name]) for name in code.co_varnames[: code.co_argcount])
    return Map(out.squeeze(), formula(*operands), dtype)


def copy(out: View, source: View | float) -> Map:
    """Return the node that copies a view into `out`, or fills that with a number."""
    # A negative float has no defined value as a byte, and torch goes by way of int64.
    via = torch.int64 if out.dtype == torch.uint8 else out.dtype
    return _map(out, lambda source: source, {"source": source}, via)


def _elementwise(name: str, args: dict[str, Any], out: View) -> list[Node] | None:
    if name in COMPARISONS:
        return [_map(out, COMPARISONS[name], args, _promoted(args["self"], args["other"]))]
    if name == "isnan":
        return [_map(out, lambda self: Op.NE(self, self), args, args["self"].dtype)]
    if name in LOGICAL or (name == "bitwise_not" and out.dtype == torch.bool):
        return [_map(out, LOGICAL.get(name, LOGICAL["logical_not"]), args, torch.bool)]
    if args.get("rounding_mode") or args.get("decimals"):
        return None
    formula, divisor = FOR_ANY_TYPE.get(name), args.get("other")
    if out.dtype.is_floating_point:
        formula = formula or FOR_FLOATS.get(name)
    elif type(divisor) is int and out.dtype != torch.bool and 0 < divisor <= _largest(out):
        formula = formula or FOR_INTEGERS.get(name)
    if formula is None:
        return None
    args = {"alpha": 1, **args}
    # In place, the result may be narrower than the type that torch computes in.
    types = [view.dtype for view in views_in(args) if view.shape]
    return [_map(out, formula, args, functools.reduce(torch.promote_types, types, out.dtype))]


def _largest(view: View) -> int:
    return torch.iinfo(view.dtype).max


def _promoted(*operands: View | float) -> torch.dtype:
    stand_ins: list[Any] = [
        torch.empty((0,) if item.shape else (), dtype=item.dtype)
        if isinstance(item, View)
        else item
        for item in operands
    ]
    return torch.result_type(*stand_ins)


def _join(parts: list[View], dim: int, out: View, *, stack: bool) -> list[Node]:
    nodes: list[Node] = []
    start = 0
    for part in parts:
        source = part.insert(dim, 1) if stack else part
        nodes.append(copy(out.narrow(dim, start, source.shape[dim]), source))
        start += source.shape[dim]
    return nodes


def _reduce(name: str, args: dict[str, Any], out: View) -> list[Node] | None:
    source: View = args["self"]
    rank, asked = len(source.shape), args.get("dim")
    if rank == 0:
        return [copy(out, 0 if name.startswith("arg") else source)]
    asked = [asked] if isinstance(asked, int) else asked or range(rank)
    reduced = sorted(dim % rank for dim in asked)
    kept = [dim for dim in range(rank) if dim not in reduced]
    out = out.take(kept) if len(out.shape) == rank else out
    kind = Reduction.SUM if name == "mean" else Reduction[name.upper()]
    nodes: list[Node] = [Reduce(out, source.take(kept + reduced), kind, len(reduced))]
    if name == "mean":
        count = math.prod(source.shape[dim] for dim in reduced)
        nodes.append(_map(out, lambda total: total / count, {"total": out}, out.dtype))
    return nodes


def _matmul(args: dict[str, Any], out: View) -> list[Node] | None:
    bias = args["self"] if "beta" in args else None
    a = args.get("mat1") or args.get("batch1") or args["self"]
    b = args.get("mat2") or args["batch2"]
    plain = args.get("alpha", 1) == args.get("beta", 1) == 1 and out.dtype == torch.float32
    in_place = bias is not None and bias.storage == out.storage
    if not plain or in_place or a.shape[-1] > _DEEPEST_PRODUCT:
        return None
    if len(out.shape) == 2:
        out, a, b = (view.insert(0, 1) for view in (out, a, b))
    return [Matmul(out, a, b, bias and bias.expand(out.shape))]


def _indexed(name: str, args: dict[str, Any], out: View) -> list[Node] | None:
    table, index = args["self"], args["index"]
    if not table.shape or not index.shape:
        return None
    dim = args["dim"] % len(table.shape)
    if name == "gather":
        return [Indexed(Move.GATHER, out, table, index, dim)]
    if "src" not in args or "reduce" in args:
        return None
    start: list[Node] = [] if out.storage == table.storage else [copy(out, table)]
    return [*start, Indexed(Move[name.upper()], args["src"], out, index, dim)]
