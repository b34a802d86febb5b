"""A traced function, as a list of operations on views of memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import torch

from runner.core import trees


class UntraceableError(Exception):
    """The function does something that replaying its operations would get wrong."""


@dataclass(frozen=True)
class View:
    """Where a tensor's elements are. Strides and the offset count elements."""

    storage: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def expand(self, shape: tuple[int, ...]) -> "View":
        """Return it broadcast to this shape."""
        kept = (0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=shape, strides=(0,) * (len(shape) - len(self.shape)) + (*kept,))

    def take(self, dims: list[int]) -> "View":
        """Return it with only these dimensions, in this order."""
        shape, strides = (tuple(values[d] for d in dims) for values in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def squeeze(self) -> "View":
        """Return it without its dimensions of length 1."""
        return self.take([dim for dim, n in enumerate(self.shape) if n != 1])

    def insert(self, dim: int, size: int) -> "View":
        """Return it with a new dimension, along which the elements repeat."""
        shape = (*self.shape[:dim], size, *self.shape[dim:])
        return replace(self, shape=shape, strides=(*self.strides[:dim], 0, *self.strides[dim:]))

    def narrow(self, dim: int, start: int, size: int) -> "View":
        """Return `size` entries of one dimension."""
        shape = (*self.shape[:dim], size, *self.shape[dim + 1 :])
        return replace(self, shape=shape, offset=self.offset + start * self.strides[dim])


@dataclass(frozen=True)
class Map:
    """An elementwise operation: out = formula(operands), with the operands cast to `dtype`."""

    out: View
    formula: str
    operands: dict[str, View | float]
    dtype: torch.dtype


@dataclass(frozen=True)
class Fused:
    """Maps of one shape that share a loop. Only the storages in `stored` reach memory."""

    maps: list[Map]
    stored: set[int] = field(default_factory=set)


@dataclass(frozen=True)
class Reduce:
    """A reduction: `out` has the source's dimensions but for the last `reduced` ones."""

    out: View
    source: View
    kind: str
    reduced: int


@dataclass(frozen=True)
class Matmul:
    """A matrix product: out = a @ b + bias, each with a leading batch dimension."""

    out: View
    a: View
    b: View
    bias: View | None


@dataclass(frozen=True)
class Indexed:
    """Moves elements between `dense` and the places along `dim` of `table` that `index` names."""

    kind: str  # gather, scatter or scatter_add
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


Node: TypeAlias = Map | Fused | Reduce | Matmul | Indexed | TorchCall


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


def views_in(value: Any) -> list[View]:
    """Return each view among an operation's arguments."""
    return trees.find(View, value)


def reads(node: Node) -> list[View]:
    """Return the views that a node reads."""
    match node:
        case Map():
            return views_in(node.operands)
        case Fused():
            return [view for part in node.maps for view in reads(part)]
        case Reduce():
            return [node.source]
        case Matmul():
            return views_in([node.a, node.b, node.bias])
        case Indexed():
            return [node.table, node.index] + ([] if node.kind == "gather" else [node.dense])
        case TorchCall():
            return views_in([node.args, node.kwargs])


def writes(node: Node) -> list[View]:
    """Return the views that a node writes."""
    match node:
        case Fused():
            return [part.out for part in node.maps]
        case Indexed():
            return [node.dense if node.kind == "gather" else node.table]
        case TorchCall():
            # Batch norm, for one, changes arguments without declaring it.
            return views_in([node.args, node.kwargs, node.results])
        case _:
            return [node.out]
