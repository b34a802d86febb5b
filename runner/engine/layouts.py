"""Chooses where temporaries lie, so that results need not be copied or transposed."""

from collections import defaultdict
from dataclasses import replace

from runner.engine.ops import Op
from runner.engine.program import (
    Convolution,
    Map,
    Node,
    Pass,
    Program,
    TorchCall,
    reads,
    with_views,
    writes,
)
from runner.engine.views import View

Uses = dict[int, list[tuple[int, View]]]  # by storage: each node's number, and its view


def _uses_of_temporaries(nodes: list[Node], program: Program) -> Uses:
    """Leave out those that torch sees, since its kernels may depend on their layout."""
    uses, fixed = defaultdict(list), set(program.outside)
    for number, node in enumerate(nodes):
        for view in reads(node) + writes(node):
            uses[view.storage].append((number, view))
            if isinstance(node, TorchCall):
                fixed.add(view.storage)
    return {storage: found for storage, found in uses.items() if storage not in fixed}


def _fills(view: View, program: Program) -> bool:
    return view.is_dense and view.span == range(program.nbytes[view.storage])


def channels_last(nodes: list[Node], program: Program) -> list[Node]:
    """Give the layout of convolutions' results to the temporaries that maps join them to."""
    convolutions = [node for node in nodes if isinstance(node, Convolution)]
    settled = [node.maps for node in convolutions]
    settled += [node.images for node in convolutions if node.kind is Pass.IMAGE_GRAD]
    if not settled:
        return nodes
    uses = _uses_of_temporaries(nodes, program)
    # A storage that is always seen whole, and in one way, may have any layout.
    free = {
        storage
        for storage, found in uses.items()
        if len({view.squeeze() for _, view in found}) == 1 and _fills(found[0][1], program)
    }
    free -= {view.storage for view in settled + [node.filters for node in convolutions]}
    strides: dict[int, tuple[int, ...]] = {}
    for model in settled:  # the list grows
        for number, _ in uses[model.storage]:
            node = nodes[number]
            for view in reads(node) + writes(node) if isinstance(node, Map) else ():
                if view.storage in free and view.shape == model.squeeze().shape:
                    free.remove(view.storage)
                    strides[view.storage] = model.squeeze().strides
                    settled.append(replace(view, strides=strides[view.storage]))

    def moved(view: View) -> View:
        if view.storage not in strides:
            return view
        steps = iter(strides[view.storage])
        return replace(view, strides=tuple(1 if n == 1 else next(steps) for n in view.shape))

    return [with_views(node, moved) for node in nodes]


def without_copies(nodes: list[Node], program: Program) -> list[Node]:
    """Have a temporary that is only copied on, as a gradient is by `cat`, made at that place."""
    uses = _uses_of_temporaries(nodes, program)
    homes: dict[int, View] = {}
    kept: list[Node] = []
    for number, node in enumerate(nodes):
        if isinstance(node, Map) and _can_be_made_in_place(node, number, uses, program):
            (source,) = node.value.views()
            homes[source.storage] = home = node.out
            # So that a later copy sees when its place is first in use.
            uses[home.storage].insert(0, (min(at for at, _ in uses[source.storage]), home))
        else:
            kept.append(node)

    def moved(view: View) -> View:
        while home := homes.get(view.storage):
            view = replace(view, storage=home.storage, offset=home.offset + view.offset)
        return view

    return [with_views(node, moved) for node in kept] if homes else kept


def _can_be_made_in_place(node: Map, number: int, uses: Uses, program: Program) -> bool:
    out, source = node.out, node.value.leaf
    if node.value.op is not Op.LOAD or not isinstance(source, View):
        return False
    alike = (source.dtype, source.strides) == (out.dtype, out.strides)
    if not (alike and out.storage != source.storage and {out.storage, source.storage} <= set(uses)):
        return False
    ends_here = all(at <= number and view.dtype == out.dtype for at, view in uses[source.storage])
    place = out.span
    untouched = all(
        at >= number or view.span.stop <= place.start or place.stop <= view.span.start
        for at, view in uses[out.storage]
    )
    return _fills(source, program) and ends_here and untouched
