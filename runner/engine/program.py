"""A traced function, as a list of operations on views of memory."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import Enum, auto
from typing import Any, TypeAlias

import torch

from runner.core import trees
from runner.engine.ops import Expr
from runner.engine.views import View, dense_strides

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


class UntraceableError(Exception):
    """The function does something that replaying its operations would get wrong."""


@dataclass(frozen=True)
class Map:
    """An elementwise operation: out = value, with each load and constant cast to `dtype`."""

    out: View
    value: Expr
    dtype: torch.dtype


@dataclass(frozen=True)
class Fused:
    """Maps of one shape that share a loop. Only the storages in `stored` reach memory."""

    maps: list[Map]
    stored: set[int] = field(default_factory=set)


class Reduction(Enum):
    """How a Reduce combines elements."""

    SUM = auto()
    AMAX = auto()
    AMIN = auto()
    ARGMAX = auto()
    ARGMIN = auto()


@dataclass(frozen=True)
class Reduce:
    """A reduction: `out` has the source's dimensions but for the last `reduced` ones."""

    out: View
    source: View
    kind: Reduction
    reduced: int
    squared: bool = False  # it combines the elements' squares


@dataclass(frozen=True)
class Matmul:
    """A matrix product: out = a @ b + bias, each with a leading batch dimension.

    With `relu`, negative results become 0. With a `gate`, so do those whose gate is 0 or less.
    """

    out: View
    a: View
    b: View
    bias: View | None
    relu: bool = False
    gate: View | None = None


class Pass(Enum):
    """Which of its three tensors a Convolution works out from the other two."""

    FORWARD = auto()  # the maps
    FILTER_GRAD = auto()  # added to the filters, with the maps' gradient as `maps`
    IMAGE_GRAD = auto()  # added to the images, likewise


@dataclass(frozen=True)
class Convolution:
    """A 2D convolution without padding, or one of its gradients. Dimensions are in torch's order.

    `maps` lie with their channels last. So do the images of an IMAGE_GRAD, whose filters lie as
    [out, y, x, in]. Other filters lie as [y, x, in, out].
    """

    kind: Pass
    images: View
    filters: View
    maps: View
    stride: tuple[int, int]
    dilation: tuple[int, int]
    bias: View | None = None
    relu: bool = False

    @property
    def out(self) -> View:
        results = {Pass.FILTER_GRAD: self.filters, Pass.IMAGE_GRAD: self.images}
        return results.get(self.kind, self.maps)


class Move(Enum):
    """Which way an Indexed moves elements."""

    GATHER = auto()
    SCATTER = auto()
    SCATTER_ADD = auto()


@dataclass(frozen=True)
class Indexed:
    """Moves elements between `dense` and the places along `dim` of `table` that `index` names."""

    kind: Move
    dense: View
    table: View
    index: View
    dim: int


@dataclass(frozen=True)
class TorchCall:
    """An operation that torch itself runs, between the compiled stretches."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: tuple[View | None, ...]  # where each returned tensor is copied, if anywhere

    @property
    def is_draw(self) -> bool:
        """Whether it fills its one argument with standard noise, as `Noise` does."""
        plain = len(self.args) == 1 and self.kwargs.keys() <= {"generator"}
        return plain and self.function in (torch.Tensor.normal_, torch.Tensor.uniform_)


Node: TypeAlias = Map | Fused | Reduce | Matmul | Convolution | Indexed | TorchCall


@dataclass
class Program:
    """The operations of one call, and the storages and generators that they use."""

    nodes: list[Node] = field(default_factory=list)
    nbytes: list[int] = field(default_factory=list)  # of each storage
    # The storages that outlive a call: weights, moments, inputs and outputs.
    outside: dict[int, torch.UntypedStorage] = field(default_factory=dict)
    constants: set[int] = field(default_factory=set)  # those of them made by torch.tensor(...)
    generators: list[torch.Generator] = field(default_factory=list)
    generator_ids: list[int] = field(default_factory=list)  # alike for two handles on one

    def temporary(self, shape: Sequence[int], order: Sequence[int]) -> View:
        """Add a storage of floats, whose dimensions lie in `order` from the outermost."""
        self.nbytes.append(math.prod(shape) * torch.float32.itemsize)
        strides = dense_strides(shape, order)
        return View(len(self.nbytes) - 1, torch.float32, tuple(shape), strides, 0)


def views_in(value: Any) -> list[View]:
    """Return each view among an operation's arguments."""
    return trees.find(View, value)


def reads(node: Node) -> list[View]:
    """Return the views that a node reads."""
    match node:
        case Map():
            return list(node.value.views())
        case Fused():
            return [view for part in node.maps for view in reads(part)]
        case Reduce():
            return [node.source]
        case Matmul():
            return views_in([node.a, node.b, node.bias, node.gate])
        case Convolution():
            added_to = [] if node.kind is Pass.FORWARD else [node.maps]
            return views_in([node.images, node.filters, node.bias, added_to])
        case Indexed():
            return [node.table, node.index] + ([] if node.kind is Move.GATHER else [node.dense])
        case TorchCall():
            return views_in([node.args, node.kwargs])


def writes(node: Node) -> list[View]:
    """Return the views that a node writes."""
    match node:
        case Fused():
            return [part.out for part in node.maps]
        case Indexed():
            return [node.dense if node.kind is Move.GATHER else node.table]
        case TorchCall():
            # Batch norm, for one, changes arguments without declaring it.
            return views_in([node.args, node.kwargs, node.results])
        case _:
            return [node.out]


def with_views(node: Any, change: Callable[[View], View]) -> Any:
    """Return a node that is not yet fused, or a part of one, with each of its views changed."""
    match node:
        case View():
            return change(node)
        case Expr(op, operands, leaf):
            changed = tuple(with_views(each, change) for each in operands)
            return Expr(op, changed, with_views(leaf, change))
        case Map() | Reduce() | Matmul() | Convolution() | Indexed():
            parts = {each.name: getattr(node, each.name) for each in fields(node)}
            return replace(node, **{name: with_views(part, change) for name, part in parts.items()})
    return node
