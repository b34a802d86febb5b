"""Drops unused work, fuses loops, and lays the temporaries out so that they stay in cache."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from runner.engine.formulas import relu, threshold_backward
from runner.engine.layouts import channels_last, without_copies
from runner.engine.ops import Op, as_expr
from runner.engine.program import (
    Convolution,
    Fused,
    Map,
    Matmul,
    Node,
    Pass,
    Program,
    Reduce,
    Reduction,
    TorchCall,
    reads,
    writes,
)
from runner.engine.views import View

ALIGNMENT = 64  # bytes: a cache line, and the widest vector
_REACH = 4  # nodes that a map may be moved up by, to join another


def optimize(program: Program) -> list[Node]:
    """Return the program's nodes without unused work and copies, and with its loops fused."""
    nodes = without_copies(channels_last(_drop_unused(program), program), program)
    nodes = _fuse(_sum_squares(_rectify_products(nodes, program), program))
    users = _count_users(nodes)
    for node in nodes:
        if isinstance(node, Fused):
            written = _storages(writes(node))
            node.stored.update(s for s in written if s in program.outside or users[s] > 1)
    return nodes


def _count_users(nodes: list[Node]) -> Counter[int]:
    return Counter(storage for node in nodes for storage in _storages(reads(node) + writes(node)))


def _storages(views: list[View]) -> set[int]:
    return {view.storage for view in views}


def _drop_unused(program: Program) -> list[Node]:
    needed, kept = set(program.outside), []
    for node in reversed(program.nodes):
        # A call may draw from a generator, which must advance as it does in eager code.
        if isinstance(node, TorchCall) or needed & _storages(writes(node)):
            needed |= _storages(reads(node))
            kept.append(node)
    return kept[::-1]


def _are_independent(first: Node, second: Node) -> bool:
    """Return whether two nodes may change places."""
    return all(
        _storages(writes(one)).isdisjoint(_storages(reads(other) + writes(other)))
        for one, other in ((first, second), (second, first))
    )


def _within_reach(node: Map, earlier: list[Node]) -> Iterator[int]:
    """Yield the places of the earlier nodes that a map may be moved to follow, nearest first."""
    for place in reversed(range(max(0, len(earlier) - _REACH), len(earlier))):
        yield place
        if not _are_independent(earlier[place], node):
            return


def _rectify_products(nodes: list[Node], program: Program) -> list[Node]:
    """Let a product apply the ReLU that follows it, or that one's gradient, as it stores."""
    users, kept = _count_users(nodes), list[Node]()
    for node in nodes:
        if isinstance(node, Map) and node.value.op is Op.WHERE and kept:
            *_, place = _within_reach(node, kept)
            if isinstance(product := kept[place], Matmul | Convolution):
                sums = product.out.storage
                is_private = users[sums] == 2 and sums not in program.outside
                if is_private and (joined := _rectified(product, node)):
                    kept[place] = joined
                    continue
        kept.append(node)
    return kept


def _rectified(product: Matmul | Convolution, node: Map) -> Node | None:
    sums, (first, *_) = product.out.squeeze(), [*node.value.views(), node.out]
    alike = {(view.dtype, view.shape, view.strides) for view in (sums, first, node.out)}
    taken = _storages([*reads(product), first]) - {sums.storage}
    if len(alike) > 1 or node.out.storage in taken or product.relu:
        return None
    out, gate = (
        replace(product.out, storage=view.storage, offset=view.offset) for view in (node.out, first)
    )
    is_relu = node.value == relu(as_expr(sums))
    if isinstance(product, Convolution):
        fits = is_relu and product.kind is Pass.FORWARD
        return replace(product, maps=out, relu=True) if fits else None
    if product.gate:
        return None
    if is_relu:
        return replace(product, out=out, relu=True)
    is_gate = node.value == threshold_backward(as_expr(sums), as_expr(first), 0)
    return replace(product, out=out, gate=gate) if is_gate and first.storage in taken else None


def _sum_squares(nodes: list[Node], program: Program) -> list[Node]:
    """Let a sum square its terms itself, as for a gradient's norm, in place of a map before it."""
    users, kept = _count_users(nodes), nodes[:1]
    for node in nodes[1:]:
        last = kept[-1]
        if isinstance(node, Reduce) and node.kind is Reduction.SUM and isinstance(last, Map):
            squares, (root, *_) = last.out, [*last.value.views(), last.out]
            is_private = users[squares.storage] == 2 and squares.storage not in program.outside
            is_alike = replace(root, storage=squares.storage, offset=squares.offset) == squares
            is_summed = node.source.squeeze() == squares and node.out.dtype == squares.dtype
            if is_private and is_alike and is_summed and last.value == Op.MUL(root, root):
                source = replace(node.source, storage=root.storage, offset=root.offset)
                kept[-1] = replace(node, source=source, squared=True)
                continue
        kept.append(node)
    return kept


def _fuse(nodes: list[Node]) -> list[Node]:
    fused: list[Node] = []
    for node in nodes:
        if not isinstance(node, Map):
            fused.append(node)
            continue
        groups = (fused[place] for place in _within_reach(node, fused))
        if group := next((g for g in groups if isinstance(g, Fused) and _can_join(g, node)), None):
            group.maps.append(node)
        else:
            fused.append(Fused([node]))
    return fused


def _can_join(group: Fused, node: Map) -> bool:
    """One loop is safe if each element that it writes is touched in that iteration alone."""
    if group.maps[0].out.shape != node.out.shape:
        return False
    joined = Fused([*group.maps, node])
    views: defaultdict[int, set[View]] = defaultdict(set)
    for view in reads(joined) + writes(joined):
        views[view.storage].add(view)
    return all(len(views[storage]) == 1 for storage in _storages(writes(joined)))


def lay_out(program: Program, nodes: list[Node]) -> tuple[dict[int, int], int]:
    """Return each temporary's byte offset in one arena, and the arena's size."""
    used = [_storages(reads(node) + writes(node)) - set(program.outside) for node in nodes]
    last_use = {storage: step for step, storages in enumerate(used) for storage in storages}
    offsets: dict[int, int] = {}
    live: dict[int, tuple[int, int]] = {}
    size = ALIGNMENT
    for step, (node, storages) in enumerate(zip(nodes, used, strict=True)):
        in_registers = _storages(writes(node)) - node.stored if isinstance(node, Fused) else set()
        for storage in sorted(storages - offsets.keys()):
            nbytes = 0 if storage in in_registers else program.nbytes[storage]
            nbytes += -nbytes % ALIGNMENT
            start = 0
            for taken_from, taken_to in sorted(live.values()):
                if start + nbytes <= taken_from:
                    break
                start = max(start, taken_to)
            offsets[storage], live[storage] = start, (start, start + nbytes)
            size = max(size, start + nbytes)
        live = {storage: span for storage, span in live.items() if last_use[storage] > step}
    return offsets, size + ALIGNMENT  # a convolution loads whole vectors, also at the very end
