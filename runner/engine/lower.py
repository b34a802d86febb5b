"""Turns one aten operation into nodes that have a C++ form. None leaves it to torch."""

import functools
import math
import re
from typing import Any

import torch

from runner.engine.program import Indexed, Map, Matmul, Node, Reduce, View, views_in

C_TYPES = {
    torch.float32: "float",
    torch.float64: "double",
    torch.int64: "long long",
    torch.int32: "int",
    torch.int16: "short",
    torch.int8: "signed char",
    torch.uint8: "unsigned char",
    torch.bool: "bool",
}
# From this many multiplications, a product gains from torch's threads.
_THREADED_PRODUCT = 2**25
_DEEPEST_PRODUCT = 2**16  # terms in one sum, beyond which a running float32 total loses digits

# The names in braces are those of the operation's schema. T is the type of the operands.
_ARITHMETIC = {
    "add": "{self} + {alpha} * {other}",
    "sub": "{self} - {alpha} * {other}",
    "rsub": "{other} - {alpha} * {self}",
    "mul": "{self} * {other}",
    "square": "{self} * {self}",
    "neg": "-{self}",
    "abs": "{self} < 0 ? -{self} : {self}",
    "sign": "({self} > 0) - ({self} < 0)",
    "sgn": "({self} > 0) - ({self} < 0)",
    "maximum": "larger({self}, {other})",
    "minimum": "smaller({self}, {other})",
    "clamp_min": "larger({self}, {min})",
    "clamp_max": "smaller({self}, {max})",
    "relu": "{self} < 0 ? T(0) : {self}",
    "where": "{condition} != 0 ? {self} : {other}",
    "masked_fill": "{mask} != 0 ? {value} : {self}",
    "addcmul": "{self} + {value} * {tensor1} * {tensor2}",
    "bitwise_and": "{self} & {other}",
    "bitwise_or": "{self} | {other}",
}
_REAL = {
    "div": "{self} / {other}",
    "reciprocal": "1 / {self}",
    "rsqrt": "1 / m_sqrt({self})",
    **{
        name: f"m_{name}({{self}})"
        for name in ("sqrt", "exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "floor")
    },
    "sigmoid": "sigmoid({self})",
    "addcdiv": "{self} + {value} * {tensor1} / {tensor2}",
    # Two forms, so that a weight of 0 or 1 gives exactly that end.
    "lerp": "{weight} < T(0.5) ? {self} + {weight} * ({end} - {self})"
    " : {end} - ({end} - {self}) * (1 - {weight})",
    "silu": "{self} * sigmoid({self})",
    "leaky_relu": "{self} > 0 ? {self} : {self} * {negative_slope}",
    "softplus": "softplus({self}, {beta}, {threshold})",
    "tanh_backward": "{grad_output} * (1 - {output} * {output})",
    "sigmoid_backward": "{grad_output} * (1 - {output}) * {output}",
    "threshold_backward": "{self} <= {threshold} ? T(0) : {grad_output}",
    "leaky_relu_backward": "{self} > 0 ? {grad_output} : {grad_output} * {negative_slope}",
    "silu_backward": "{grad_output} * sigmoid({self}) * (1 + {self} * (1 - sigmoid({self})))",
    "softplus_backward": "{grad_output} * softplus_slope({self} * {beta}, {threshold})",
}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_LOGICAL = {
    "logical_and": "{self} & {other}",
    "logical_or": "{self} | {other}",
    "logical_not": "!{self}",
}
_POWERS = {1: "{self}", 2: "{self} * {self}", 3: "{self} * {self} * {self}", -1: "1 / {self}"}
_COPIES = {"clone": "self", "_to_copy": "self", "copy": "src", "fill": "value"}
_COPIES |= dict.fromkeys(("full", "full_like", "new_full"), "fill_value") | {"scalar_tensor": "s"}
_FILLS = dict.fromkeys(("zero", "zeros", "zeros_like", "new_zeros"), 0)
_FILLS |= dict.fromkeys(("ones", "ones_like", "new_ones"), 1)


def lower(name: str, args: dict[str, Any], out: View, threads: int) -> list[Node] | None:
    """Return the nodes that do one aten operation, or None to leave it to torch."""
    if any(view.dtype not in C_TYPES or view.size == 0 for view in views_in([args, out])):
        return None
    if name in _COPIES:
        return [_copy(out, args[_COPIES[name]])]
    if name in _FILLS:
        return [_copy(out, _FILLS[name])]
    if name in ("cat", "stack"):
        return _join(args["tensors"], args["dim"] % len(out.shape), out, stack=name == "stack")
    if name in ("sum", "mean", "amax", "amin", "argmax", "argmin"):
        return _reduce(name, args, out)
    if name in ("mm", "addmm", "bmm", "baddbmm"):
        return _matmul(args, out, threads)
    if name in ("gather", "scatter", "scatter_add"):
        return _indexed(name, args, out)
    return _elementwise(name, args, out)


def _map(out: View, formula: str, args: dict[str, Any], dtype: torch.dtype) -> Map:
    operands = {
        key: args[key].expand(out.shape).squeeze() if isinstance(args[key], View) else args[key]
        for key in re.findall(r"{(\w+)}", formula)
    }
    return Map(out.squeeze(), formula, operands, dtype)


def _copy(out: View, source: View | float) -> Map:
    # A negative float has no defined value as a byte, and torch goes by way of int64.
    via = torch.int64 if out.dtype == torch.uint8 else out.dtype
    return _map(out, "{source}", {"source": source}, via)


def _elementwise(name: str, args: dict[str, Any], out: View) -> list[Node] | None:
    if name in _COMPARISONS:
        formula = f"{{self}} {_COMPARISONS[name]} {{other}}"
        return [_map(out, formula, args, _promoted(args["self"], args["other"]))]
    if name == "isnan":
        return [_map(out, "{self} != {self}", args, args["self"].dtype)]
    if name in _LOGICAL or (name == "bitwise_not" and out.dtype == torch.bool):
        return [_map(out, _LOGICAL.get(name, "!{self}"), args, torch.bool)]
    real = out.dtype.is_floating_point and args.get("rounding_mode") is None
    if name == "clamp":
        low = "{self}" if args["min"] is None else "larger({self}, {min})"
        formula = low if args["max"] is None else f"smaller({low}, {{max}})"
    elif name == "pow" and real:
        formula = _POWERS.get(args["exponent"], "m_pow({self}, {exponent})")
    elif name in _ARITHMETIC or (name in _REAL and real):
        formula = _ARITHMETIC.get(name) or _REAL[name]
    else:
        return None
    args = {"alpha": 1, **args}
    # In place, the result may be narrower than the type that torch computes in.
    types = [view.dtype for view in views_in(args) if view.shape]
    return [_map(out, formula, args, functools.reduce(torch.promote_types, types, out.dtype))]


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
        nodes.append(_copy(out.narrow(dim, start, source.shape[dim]), source))
        start += source.shape[dim]
    return nodes


def _reduce(name: str, args: dict[str, Any], out: View) -> list[Node] | None:
    source: View = args["self"]
    rank, asked = len(source.shape), args.get("dim")
    if rank == 0:
        return [_copy(out, 0 if name.startswith("arg") else source)]
    asked = [asked] if isinstance(asked, int) else asked or range(rank)
    reduced = sorted(dim % rank for dim in asked)
    kept = [dim for dim in range(rank) if dim not in reduced]
    out = out.take(kept) if len(out.shape) == rank else out
    kind = "sum" if name == "mean" else name
    nodes: list[Node] = [Reduce(out, source.take(kept + reduced), kind, len(reduced))]
    if name == "mean":
        count = math.prod(source.shape[dim] for dim in reduced)
        nodes.append(_map(out, "{sum} / {count}", {"sum": out, "count": count}, out.dtype))
    return nodes


def _matmul(args: dict[str, Any], out: View, threads: int) -> list[Node] | None:
    bias = args["self"] if "beta" in args else None
    a = args.get("mat1") or args.get("batch1") or args["self"]
    b = args.get("mat2") or args["batch2"]
    plain = args.get("alpha", 1) == args.get("beta", 1) == 1 and out.dtype == torch.float32
    in_place = bias is not None and bias.storage == out.storage
    threaded = threads > 1 and out.size * a.shape[-1] >= _THREADED_PRODUCT
    if not plain or in_place or threaded or a.shape[-1] > _DEEPEST_PRODUCT:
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
        return [Indexed(name, out, table, index, dim)]
    if "src" not in args or "reduce" in args:
        return None
    start: list[Node] = [] if out.storage == table.storage else [_copy(out, table)]
    return [*start, Indexed(name, args["src"], out, index, dim)]
