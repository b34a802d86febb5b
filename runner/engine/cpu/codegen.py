"""Writes each node as a C++ function whose sizes and strides are constants."""

import math
from collections.abc import Sequence
from dataclasses import replace

from runner.engine.lower import C_TYPES
from runner.engine.program import Fused, Indexed, Matmul, Node, Reduce, View, reads, views_in

_COMBINE = {"sum": "{0} + {1}", "amax": "larger({0}, {1})", "amin": "smaller({0}, {1})"}
_SHORTEST_VECTOR_LOOP = 8
_LONGEST_FLOAT_SUM = 4096  # terms. A running float32 total soon dwarfs what is added to it.


class CppSource:
    """One translation unit. Nodes with the same code share a function, which keeps builds short."""

    def __init__(self, offsets: dict[int, int]) -> None:
        self._offsets = offsets
        self._kernels: dict[str, str] = {}
        self._entries: list[str] = []
        self.outside: list[int] = []  # the storages whose addresses follow the arena's in `at`

    def add_entry(self, nodes: Sequence[Node]) -> str:
        """Add `int NAME(char** at)`, which returns nonzero if an index was out of range."""
        name = f"run{len(self._entries)}"
        calls = "\n".join(f"  failed |= {self._call(node)};" for node in nodes)
        head = f'extern "C" int {name}(char** at) {{\n  FlushDenormals flush;\n  int failed = 0;'
        self._entries.append(f"{head}\n{calls}\n  return failed;\n}}")
        return name

    def text(self) -> str:
        """Return the C++."""
        kernels = (f"KERNEL int {name}{code}" for code, name in self._kernels.items())
        return "\n".join([*kernels, *self._entries]) + "\n"

    def _call(self, node: Node) -> str:
        views, body = _kernel(node)
        parameters = (f"{C_TYPES[view.dtype]}* __restrict p{n}" for n, view in enumerate(views))
        code = f"({', '.join(parameters)}) {{\n{body}\nreturn 0;\n}}"
        name = self._kernels.setdefault(code, f"kernel{len(self._kernels)}")
        return f"{name}({', '.join(map(self._address, views))})"

    def _address(self, view: View) -> str:
        if view.storage in self._offsets:
            start = f"at[0] + {self._offsets[view.storage]}"
        else:
            if view.storage not in self.outside:
                self.outside.append(view.storage)
            start = f"at[{1 + self.outside.index(view.storage)}]"
        return f"({C_TYPES[view.dtype]}*)({start}) + {view.offset}"


def _kernel(node: Node) -> tuple[list[View], str]:
    """The views that the function takes, as p0, p1 and so on, and its body."""
    match node:
        case Fused():
            return _fused(node)
        case Reduce():
            return _reduce(node)
        case Matmul():
            return _matmul(node)
        case Indexed():
            return _indexed(node)
    raise TypeError(f"{type(node).__name__} has no C++ form")


def _coalesce(views: list[View]) -> list[View]:
    """Views of one shape, with the dimensions merged that all of them walk as one."""
    views = [view.squeeze() for view in views]
    for dim in reversed(range(1, len(views[0].shape))):
        if all(view.strides[dim - 1] == view.strides[dim] * view.shape[dim] for view in views):
            old = views[0].shape
            shape = (*old[: dim - 1], old[dim - 1] * old[dim], *old[dim + 1 :])
            views = [
                replace(view, shape=shape, strides=view.strides[: dim - 1] + view.strides[dim:])
                for view in views
            ]
    return views


def _offset(view: View, counter: str = "i") -> str:
    terms = (f"{counter}{dim} * {stride}" for dim, stride in enumerate(view.strides) if stride)
    return " + ".join(terms) or "0"


def _loops(shape: tuple[int, ...], body: str, counter: str = "i", simd: str | None = None) -> str:
    heads = [
        f"for (long {counter}{dim} = 0; {counter}{dim} < {n}; {counter}{dim}++)"
        for dim, n in enumerate(shape)
    ]
    if simd is not None and shape and shape[-1] >= _SHORTEST_VECTOR_LOOP:
        heads.insert(-1, f"#pragma omp simd {simd}")
    return "\n".join([*heads, "{", body, "}"])


def _literal(value: float) -> str:
    if isinstance(value, int):
        return f"{value:d}LL"
    if math.isfinite(value):
        return repr(value)
    return '__builtin_nan("")' if math.isnan(value) else f"{'-' * (value < 0)}__builtin_inf()"


def _fused(node: Fused) -> tuple[list[View], str]:
    touched = list(dict.fromkeys(v for part in node.maps for v in [part.out, *reads(part)]))
    # The loops follow the first result's layout, so that at least its writes are sequential.
    first = touched[0]
    order = sorted(range(len(first.shape)), key=lambda dim: -first.strides[dim])
    walks = dict(zip(touched, _coalesce([view.take(order) for view in touched]), strict=True))
    parameters: list[View] = []
    values: dict[View, str] = {}
    lines: list[str] = []

    def element(view: View) -> str:
        if view not in parameters:
            parameters.append(view)
        return f"p{parameters.index(view)}[{_offset(walks[view])}]"

    def operand(value: View | float) -> str:
        if not isinstance(value, View):
            return f"T({_literal(value)})"
        if value not in values:
            # Loaded outside any branch, or the compiler would not vectorise the loop.
            values[value] = f"v{len(lines)}"
            lines.append(f"const auto {values[value]} = {element(value)};")
        return f"T({values[value]})"

    for part in node.maps:
        formula = part.formula.format(**{k: operand(v) for k, v in part.operands.items()})
        name = values[part.out] = f"v{len(lines)}"
        lines.append(
            f"{C_TYPES[part.out.dtype]} {name};"
            f" {{ using T = {C_TYPES[part.dtype]}; {name} = {formula}; }}"
        )
    stored = dict.fromkeys(part.out for part in node.maps if part.out.storage in node.stored)
    lines += [f"{element(view)} = {values[view]};" for view in stored]
    return parameters, _loops(walks[first].shape, "\n".join(lines), simd="")


def _reduce(node: Reduce) -> tuple[list[View], str]:
    rank = len(node.source.shape)
    out, kept = _coalesce([node.out, node.source.take(list(range(rank - node.reduced)))])
    (reduced,) = _coalesce([node.source.take(list(range(rank - node.reduced, rank)))])
    target, first = f"p0[{_offset(out)}]", f"p1[{_offset(kept)}]"
    item = f"p1[{_offset(kept)} + {_offset(reduced, 'r')}]"
    if node.kind.startswith("arg"):
        # As in torch, the first of equal values wins, and so does the first NaN.
        beats = f"{item} {'>' if node.kind == 'argmax' else '<'} best || {item} != {item}"
        scan = f"if (best == best && ({beats})) {{ best = {item}; place = n; }} n++;"
        inner = _loops(reduced.shape, scan, "r")
        body = f"auto best = {first}; long place = 0, n = 0;\n{inner}\n{target} = place;"
        return [node.out, node.source], _loops(out.shape, body)
    start, combine = "0" if node.kind == "sum" else first, _COMBINE[node.kind]
    is_long = node.kind == "sum" and reduced.size > _LONGEST_FLOAT_SUM
    total = "double" if is_long and node.out.dtype.is_floating_point else "T"
    wide = kept.shape and kept.strides[-1] == 1 and kept.shape[-1] >= _SHORTEST_VECTOR_LOOP
    if wide and not is_long:
        # Down the columns of a matrix: whole rows are combined, one after another.
        row = _loops(out.shape, f"{target} = {combine.format(target, f'T({item})')};", simd="")
        body = _loops(out.shape, f"{target} = {start};") + "\n" + _loops(reduced.shape, row, "r")
    else:
        simd = "reduction(+:total)" if node.kind == "sum" else None
        step = f"total = {combine.format('total', f'T({item})')};"
        inner = _loops(reduced.shape, step, "r", simd)
        body = _loops(out.shape, f"{total} total = {start};\n{inner}\n{target} = total;")
    return [node.out, node.source], f"using T = {C_TYPES[node.out.dtype]};\n{body}"


def _matmul(node: Matmul) -> tuple[list[View], str]:
    views = views_in([node.out, node.a, node.b, node.bias])
    batches, rows, columns = node.out.shape
    matrices = [
        f"Matrix<{view.strides[1]}, {view.strides[2]}>{{p{n} + i0 * {view.strides[0]}}}"
        for n, view in enumerate(views)
    ]
    arguments = ", ".join(matrices if node.bias else [*matrices, "NoBias{}"])
    return views, _loops((batches,), f"matmul<{rows}, {columns}, {node.a.shape[2]}>({arguments});")


def _indexed(node: Indexed) -> tuple[list[View], str]:
    strides = tuple(0 if dim == node.dim else s for dim, s in enumerate(node.table.strides))
    row = _offset(replace(node.table, strides=strides))
    dense, table = f"p0[{_offset(node.dense)}]", f"p1[{row} + n * {node.table.strides[node.dim]}]"
    move = {
        "gather": f"{dense} = {table}",
        "scatter": f"{table} = {dense}",
        "scatter_add": f"{table} += {dense}",
    }[node.kind]
    check = f"if (n < 0 || n >= {node.table.shape[node.dim]}) return 1;"
    body = f"const long long n = p2[{_offset(node.index)}];\n{check}\n{move};"
    return [node.dense, node.table, node.index], _loops(node.index.shape, body)
