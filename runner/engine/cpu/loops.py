"""The pieces of C++ that kernels are written with."""

import math
from typing import NamedTuple

from runner.engine.views import View

SHORTEST_VECTOR_LOOP = 8


class Kernel(NamedTuple):
    """A function's body, and the views that it takes as p0, p1 and so on.

    With several `units` of work, it does those from `begin` to `end`. Units write to separate
    places, and none depends on how they are shared out, so threads change no bit.
    """

    views: list[View]
    body: str
    units: int = 1


def offset(view: View, counter: str = "i") -> str:
    """Return the place of a view's element, in the counters of `loops`."""
    terms = (f"{counter}{dim} * {stride}" for dim, stride in enumerate(view.strides) if stride)
    return " + ".join(terms) or "0"


def loops(
    shape: tuple[int, ...],
    body: str,
    counter: str = "i",
    simd: str | None = None,
    per_unit: int | None = None,
) -> str:
    """Return nested loops around a body. `simd` has the clauses for a vector loop, if it is one.

    With `per_unit`, the outermost is cut into units of that many turns.
    """
    bounds: list[tuple[object, object]] = [(0, n) for n in shape]
    if per_unit:
        bounds[0] = f"u * {per_unit}", "stop"
    heads = [
        f"for (long {counter}{dim} = {start}; {counter}{dim} < {stop}; {counter}{dim}++)"
        for dim, (start, stop) in enumerate(bounds)
    ]
    if simd is not None and shape and shape[-1] >= SHORTEST_VECTOR_LOOP:
        heads.insert(-1, f"#pragma omp simd {simd}")
    nest = "\n".join([*heads, "{", body, "}"])
    if not per_unit:
        return nest
    return over_units(f"const long stop = least((u + 1) * {per_unit}, {shape[0]});\n{nest}")


def over_units(body: str) -> str:
    """Return a loop in which `u` runs over the units that a kernel was given."""
    return f"for (long u = begin; u < end; u++) {{\n{body}\n}}"


def literal(value: float) -> str:
    """Return a number in C++, to its last digit."""
    if isinstance(value, int):
        return f"{value:d}LL"
    if math.isfinite(value):
        return repr(value)
    return '__builtin_nan("")' if math.isnan(value) else f"{'-' * (value < 0)}__builtin_inf()"
