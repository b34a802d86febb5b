"""Drops unused work, fuses loops, and lays the temporaries out so that they stay in cache."""

from collections import Counter, defaultdict

from runner.engine.program import Fused, Map, Node, Program, TorchCall, View, reads, writes

ALIGNMENT = 64  # bytes: a cache line, and the widest vector


def optimize(program: Program) -> list[Node]:
    """Return the program's nodes without unused work, and with its loops fused."""
    nodes = _fuse(_drop_unused(program))
    users = Counter(storage for node in nodes for storage in _storages(reads(node) + writes(node)))
    for node in nodes:
        if isinstance(node, Fused):
            written = _storages(writes(node))
            node.stored.update(s for s in written if s in program.outside or users[s] > 1)
    return nodes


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


def _fuse(nodes: list[Node]) -> list[Node]:
    fused: list[Node] = []
    for node in nodes:
        if not isinstance(node, Map):
            fused.append(node)
        elif fused and isinstance(last := fused[-1], Fused) and _can_join(last, node):
            last.maps.append(node)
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
    return offsets, size
