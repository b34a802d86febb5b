"""Renders maps, reductions, gathers and scatters as C++."""

from dataclasses import replace

from runner.engine.cpu.loops import SHORTEST_VECTOR_LOOP, Kernel, literal, loops, offset
from runner.engine.ops import Expr, Op
from runner.engine.program import C_TYPES, Fused, Indexed, Move, Reduce, Reduction, reads
from runner.engine.views import View, coalesce

_SYMBOLS = {Op.ADD: "+", Op.SUB: "-", Op.MUL: "*", Op.DIV: "/", Op.AND: "&", Op.OR: "|"}
_SYMBOLS |= {Op.XOR: "^", Op.EQ: "==", Op.NE: "!=", Op.LT: "<", Op.LE: "<=", Op.GT: ">"}
_FORMS = {op: f"{{0}} {symbol} {{1}}" for op, symbol in (_SYMBOLS | {Op.GE: ">="}).items()}
_FORMS |= {Op.NEG: "-{0}", Op.NOT: "!{0}", Op.WHERE: "{0} ? {1} : {2}"}
_COMBINE = {
    Reduction.SUM: "{0} + {1}",
    Reduction.AMAX: "m_max({0}, {1})",
    Reduction.AMIN: "m_min({0}, {1})",
}
# One element of these takes about as long as a vector, so they are worth reading with a stride.
_SLOW_ALONE = {Op.EXP, Op.EXPM1, Op.LOG, Op.LOG1P, Op.TANH, Op.ERF, Op.SIN, Op.COS}
_LONGEST_FLOAT_SUM = 4096  # terms. A running float32 total soon dwarfs what is added to it.
_UNIT = 1 << 13  # elements. A loop of several such units is shared among threads.
_LEAST_SHARED = 4 * _UNIT


def spelled(op: Op, operands: list[str]) -> str:
    """Return an operation in C++. Those that it has no symbol for are in elementwise.h."""
    if op in _FORMS:
        return _FORMS[op].format(*operands)
    return f"m_{op.name.lower()}({', '.join(operands)})"


def _per_unit(shape: tuple[int, ...], size: int) -> int | None:
    """Return how many turns of the outermost loop make a unit, or None for too little work."""
    return max(1, _UNIT * shape[0] // size) if shape and size >= _LEAST_SHARED else None


def _units(shape: tuple[int, ...], per_unit: int | None) -> int:
    return -(-shape[0] // per_unit) if per_unit else 1


def _with_long_rows(views: list[View]) -> list[View]:
    """Return the views with their longest dimension last, if the last is too short for vectors."""
    shape = views[0].shape
    if not shape or not shape[-1] < SHORTEST_VECTOR_LOOP <= max(shape):
        return views
    longest = shape.index(max(shape))
    order = sorted(range(len(shape)), key=lambda dim: dim == longest)
    return [view.take(order) for view in views]


def fused(node: Fused) -> Kernel:
    """Return one loop that does all the maps, and keeps what they pass on in registers."""
    touched = list(dict.fromkeys(v for part in node.maps for v in [part.out, *reads(part)]))
    # The loops follow the first result's layout, so that at least its writes are sequential.
    first = touched[0]
    merged = coalesce([view.take(first.order) for view in touched])
    if any(op in _SLOW_ALONE for part in node.maps for op in part.value.ops()):
        merged = _with_long_rows(merged)
    walks = dict(zip(touched, merged, strict=True))
    parameters: list[View] = []
    values: dict[View, str] = {}
    known: dict[str, str] = {}
    lines: list[str] = []

    def element(view: View) -> str:
        if view not in parameters:
            parameters.append(view)
        return f"p{parameters.index(view)}[{offset(walks[view])}]"

    def named(text: str) -> str:
        # All is worked out before any choice, or the compiler would not vectorise the loop.
        if text not in known:
            known[text] = f"v{len(lines)}"
            lines.append(f"const auto {known[text]} = {text};")
        return known[text]

    def value_of(expr: Expr, kind: str) -> str:
        if isinstance(expr.leaf, View):
            return f"({kind}){values.get(expr.leaf) or named(element(expr.leaf))}"
        if expr.leaf is not None:
            return f"({kind})({literal(expr.leaf)})"
        return named(spelled(expr.op, [value_of(each, kind) for each in expr.operands]))

    for part in node.maps:
        result = value_of(part.value, C_TYPES[part.dtype])
        values[part.out] = named(f"({C_TYPES[part.out.dtype]}){result}")
    stored = dict.fromkeys(part.out for part in node.maps if part.out.storage in node.stored)
    lines += [f"{element(view)} = {values[view]};" for view in stored]
    shape = walks[first].shape
    per_unit = _per_unit(shape, first.size)
    body = loops(shape, "\n".join(lines), simd="", per_unit=per_unit)
    return Kernel(parameters, body, _units(shape, per_unit))


def reduce(node: Reduce) -> Kernel:
    """Return the loops of a reduction. Threads share its results, and never a sum."""
    rank, views = len(node.source.shape), [node.out, node.source]
    out, kept = coalesce([node.out, node.source.take(list(range(rank - node.reduced)))])
    (reduced,) = coalesce([node.source.take(list(range(rank - node.reduced, rank)))])
    target, first = f"p0[{offset(out)}]", f"p1[{offset(kept)}]"
    item = f"p1[{offset(kept)} + {offset(reduced, 'r')}]"
    item = f"{item} * {item}" if node.squared else item
    if node.kind not in _COMBINE:
        # As in torch, the first of equal values wins, and so does the first NaN.
        beats = f"{item} {'>' if node.kind is Reduction.ARGMAX else '<'} best || {item} != {item}"
        scan = f"if (best == best && ({beats})) {{ best = {item}; place = n; }} n++;"
        inner = loops(reduced.shape, scan, "r")
        body = f"auto best = {first}; long place = 0, n = 0;\n{inner}\n{target} = place;"
        return Kernel(views, loops(out.shape, body))
    is_sum, combine = node.kind is Reduction.SUM, _COMBINE[node.kind]
    width = kept.shape[-1] if kept.shape and kept.strides[-1] == 1 else 1
    by_rows = SHORTEST_VECTOR_LOOP <= width <= _UNIT
    # Several vectors of sums hide the latency of each addition, and keep each total small.
    in_lanes = not by_rows and reduced.shape[-1:] >= (1024,)
    is_long = reduced.size > _LONGEST_FLOAT_SUM * (4 if in_lanes else 1)
    is_wide = is_sum and is_long and node.out.dtype.is_floating_point
    start, total = "0" if is_sum else first, "double" if is_wide else "T"
    if by_rows:
        # Down the columns of a matrix: whole rows are combined, one after another.
        last, outer = f"i{len(out.shape) - 1}", out.shape[:-1]
        # Unrolled, a short row's totals stay in registers.
        pragma = "GCC unroll 8" if width <= 128 and width % 16 == 0 else "omp simd"
        row = f"#pragma {pragma}\nfor (long {last} = 0; {last} < {width}; {last}++)"
        step = f"{row} totals[{last}] = {combine.format(f'totals[{last}]', f'T({item})')};"
        body = f"{total} totals[{width}];\n{row} totals[{last}] = {start};\n"
        body += f"{loops(reduced.shape, step, 'r')}\n{row} {target} = totals[{last}];"
    else:
        lanes = " simdlen(64)" * in_lanes
        step = f"total = {combine.format('total', f'T({item})')};"
        inner = loops(reduced.shape, step, "r", f"reduction(+:total){lanes}" if is_sum else None)
        body, outer = f"{total} total = {start};\n{inner}\n{target} = total;", out.shape
    per_unit = _per_unit(outer, node.source.size)
    body = f"using T = {C_TYPES[node.out.dtype]};\n{loops(outer, body, per_unit=per_unit)}"
    return Kernel(views, body, _units(outer, per_unit))


def indexed(node: Indexed) -> Kernel:
    """Return the loops of a gather or a scatter, which return 1 at an index out of range."""
    strides = tuple(0 if dim == node.dim else s for dim, s in enumerate(node.table.strides))
    row = offset(replace(node.table, strides=strides))
    dense, table = f"p0[{offset(node.dense)}]", f"p1[{row} + n * {node.table.strides[node.dim]}]"
    move = {
        Move.GATHER: f"{dense} = {table}",
        Move.SCATTER: f"{table} = {dense}",
        Move.SCATTER_ADD: f"{table} += {dense}",
    }[node.kind]
    check = f"if (n < 0 || n >= {node.table.shape[node.dim]}) return 1;"
    body = f"const long long n = p2[{offset(node.index)}];\n{check}\n{move};"
    return Kernel([node.dense, node.table, node.index], loops(node.index.shape, body))
