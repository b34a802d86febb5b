"""Renders matrix products and convolutions as calls to the templates in kernels/."""

from collections.abc import Sequence
from dataclasses import replace

from runner.engine.cpu.loops import Kernel, loops, over_units
from runner.engine.program import Convolution, Matmul, Pass, views_in
from runner.engine.views import View, coalesce

# In multiplications: the least that is shared among threads, and what a unit should have.
_LEAST_SHARED, _UNIT = 1 << 19, 1 << 24
_STORE_COST = 8  # of a result, in multiplications
_PIXELS_AT_ONCE = 256  # of a convolution's maps, about
_TILE_ROWS = 24  # which every tile's height divides


def matmul(node: Matmul) -> Kernel:
    """Return a product, in units that are each a block of rows or of columns of one matrix."""
    views = views_in([node.out, node.a, node.b, node.bias, node.gate])
    (batches, rows, columns), depth = node.out.shape, node.a.shape[2]
    work = rows * columns * (depth + _STORE_COST)
    by_rows = rows >= min(columns, 256)
    length, shared = rows if by_rows else columns, batches * work >= _LEAST_SHARED
    block = _block(length, max(work // _UNIT, 2 if batches == 1 else 1)) if shared else length
    blocks = -(-length // block)
    corner = "start, 0" if by_rows else "0, start"

    def call(size: int) -> str:
        c, a, b, *rest = (
            f"Matrix<{view.strides[1]}, {view.strides[2]}>{{p{n} + i0 * {view.strides[0]}}}"
            for n, view in enumerate(views)
        )
        if node.relu or node.gate:
            c = f"rectified({c}, {rest[-1] if node.gate else 'NoGate{}'})"
        a, b = (f"{a}.from({corner})", b) if by_rows else (a, f"{b}.from({corner})")
        bias = rest[0] if node.bias else "NoBias{}"
        sizes = f"{size}, {columns}, {depth}" if by_rows else f"{rows}, {size}, {depth}"
        return f"matmul<{sizes}>({c}.from({corner}), {a}, {b}, {bias}.from({corner}));"

    if not shared:
        return Kernel(views, loops((batches,), f"const long start = 0;\n{call(length)}"))
    body = f"const long i0 = u / {blocks}, start = u % {blocks} * {block};\n"
    if rest := length % block:
        body += f"if (start == {length - rest}) {call(rest)}\nelse "
    return Kernel(views, over_units(body + call(block)), batches * blocks)


def _block(length: int, parts: int) -> int:
    """Return a size that cuts a side into about so many parts, and keeps the tiles whole."""
    grain = 128 if length >= 256 else 64
    return min(length, -(-length // (parts * grain)) * grain)


def _axes(views: Sequence[View], dims: list[int], *, reorder: bool = False) -> list[str]:
    """Return these dimensions of each view as a C++ type, which numbers their elements alike."""
    if reorder:
        dims = sorted(dims, key=lambda dim: -views[0].strides[dim])
    types = []
    for view in coalesce([view.take(dims) for view in views]):
        text = "Point"
        for size, stride in zip(view.shape or (1,), view.strides or (1,), strict=True):
            text = f"Axis<{size}, {stride}, {text}>"
        types.append(text)
    return types


def _over_windows(node: Convolution, images_at_once: int) -> list[View]:
    """Return the images, filters and maps, each as [image, y, x, down, across, channel, filter]."""
    image, channel, row, column = node.images.strides
    (filters, channels, height, width), (_, _, rows, columns) = node.filters.shape, node.maps.shape
    shape = (images_at_once, rows, columns, height, width, channels, filters)
    (y, x), (down, across) = node.stride, node.dilation
    windows = (image, row * y, column * x, row * down, column * across, channel, 0)
    return [
        replace(node.images, shape=shape, strides=windows),
        node.filters.take([2, 3, 1, 0]).insert(0, 1).insert(0, 1).insert(0, 1).expand(shape),
        node.maps.take([0, 2, 3, 1]).insert(3, 1).insert(3, 1).insert(3, 1).expand(shape),
    ]


def convolution(node: Convolution) -> Kernel:
    """Return a convolution, or a gradient of one, as a product for each few images."""
    count, filter_count, *sides = node.maps.shape
    most = max(1, _PIXELS_AT_ONCE // (sides[0] * sides[1]))
    at_once = max(n for n in range(1, most + 1) if count % n == 0)
    images, filters, maps = _over_windows(node, at_once)
    pixels, window, outputs = [0, 1, 2], [3, 4, 5], [6]
    if node.kind is Pass.FORWARD:
        types = _axes([maps, images], pixels) + _axes([images, filters], window, reorder=True)
    elif node.kind is Pass.FILTER_GRAD:
        types = _axes([filters, images], window) + _axes([images, maps], pixels)
    else:
        types = _axes([images, maps], pixels) + _axes([maps, filters], outputs)
    views = views_in([node.images, node.filters, node.maps, node.bias])
    function, groups = f"over_windows<{', '.join(types)}", count // at_once
    some_images, some_maps = (
        f"p{n} + g * {at_once * view.strides[0]}" for n, view in ((0, images), (2, maps))
    )
    is_shared = groups * images.size >= _LEAST_SHARED
    if node.kind is Pass.FILTER_GRAD:
        # Each image adds to every weight, so threads share the weights and not the images.
        rows = node.filters.size // filter_count
        span = f"begin * {_TILE_ROWS}, end * {_TILE_ROWS}" if is_shared else f"0, {rows}"
        call = f"{function}, {filter_count}>(p1, {some_images}, {some_maps}, AddTo{{}}, {span});"
        units = -(-rows // _TILE_ROWS) if is_shared else 1
        return Kernel(views, f"for (long g = 0; g < {groups}; g++) {call}", units)
    if node.kind is Pass.FORWARD:
        bias = f"Matrix<0, {node.bias.strides[0]}>{{p3}}" if node.bias else "NoBias{}"
        finish = f"with_bias<{str(node.relu).lower()}>({bias})"
        call = f"{function}, {filter_count}>({some_maps}, {some_images}, p1, {finish});"
    else:
        call = _add_to_windows(function, images, filters, some_images, some_maps)
    span = "begin; g < end" if is_shared else f"0; g < {groups}"
    return Kernel(views, f"for (long g = {span}; g++) {call}", groups if is_shared else 1)


def _add_to_windows(function: str, images: View, filters: View, to: str, maps: str) -> str:
    """Return a product for each stretch of a window that lies together in both."""
    window, weights = coalesce([view.take([3, 4, 5]) for view in (images, filters)])
    together = window.strides[-1:] == weights.strides[-1:] == (1,)
    outer = window.shape[:-1] if together else window.shape
    here, there = (
        "".join(f" + i{dim} * {view.strides[dim]}" for dim in range(len(outer)))
        for view in (window, weights)
    )
    width = window.shape[-1] if together else 1
    return loops(outer, f"{function}, {width}>({to}{here}, {maps}, p1{there}, AddTo{{}});")
