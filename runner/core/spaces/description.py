"""Spaces as plain data, for checkpoints and datasets."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from runner.core.spaces import Array, Space, children
from runner.core.spaces.sizes import check_size


def describe(space: Space) -> dict[str, Any]:
    """Return plain data from which `rebuild` makes an equal space."""
    if isinstance(space, spaces.Box):
        low, high = _shortest(space.low), _shortest(space.high)
        shape = list(space.shape)
        return {"kind": "Box", "low": low, "high": high, "shape": shape, "dtype": str(space.dtype)}
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return {
            "kind": "Discrete" if isinstance(space, spaces.Discrete) else "MultiDiscrete",
            "sizes": sizes.tolist(),
            "start": space.start.tolist(),
            "dtype": str(space.dtype),
        }
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "MultiBinary", "shape": list(space.shape)}
    parts = {key: describe(part) for key, part in (children(space) or {}).items()}
    return {"kind": "Dict" if isinstance(space, spaces.Dict) else "Tuple", "parts": parts}


def rebuild(description: dict[str, Any]) -> Space:
    """Return the space that `describe` described."""
    kind = description["kind"]
    check_size(_numbers_in(description), "The space that is described")
    if kind == "Box":
        shape, dtype = description["shape"], description["dtype"]
        low, high = (np.full(shape, description[end], dtype) for end in ("low", "high"))
        return spaces.Box(low, high, dtype=dtype)
    if kind in ("Discrete", "MultiDiscrete"):
        build = spaces.Discrete if kind == "Discrete" else spaces.MultiDiscrete
        return build(description["sizes"], start=description["start"], dtype=description["dtype"])
    if kind == "MultiBinary":
        shape = description["shape"]
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    parts = {key: rebuild(part) for key, part in description["parts"].items()}
    return spaces.Dict(parts) if kind == "Dict" else spaces.Tuple(parts.values())


def _numbers_in(description: dict[str, Any]) -> int:
    own = math.prod(map(int, description.get("shape", ())))
    return sum(map(_numbers_in, description["parts"].values())) if "parts" in description else own


def _shortest(bound: Array) -> Any:
    return bound.flat[0].item() if bound.size and (bound == bound.flat[0]).all() else bound.tolist()
