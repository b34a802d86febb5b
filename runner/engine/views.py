"""Views of memory: all that a traced program knows of a tensor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch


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

    @property
    def order(self) -> list[int]:
        """Its dimensions, from the longest stride to the shortest."""
        return sorted(range(len(self.shape)), key=lambda dim: -self.strides[dim])

    @property
    def span(self) -> range:
        """The bytes of the storage from its first element to its last."""
        last = sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        width = self.dtype.itemsize
        return range(self.offset * width, (self.offset + last + 1) * width)

    @property
    def is_dense(self) -> bool:
        """Whether its elements fill their span, each in a place of its own."""
        own = self.squeeze()
        return own.strides == dense_strides(own.shape, own.order)


def dense_strides(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    """Return the strides that leave no gap, with the dimensions in `order` from the outermost."""
    strides, step = [0] * len(shape), 1
    for dim in reversed(order):
        strides[dim], step = step, step * shape[dim]
    return tuple(strides)


def coalesce(views: Sequence[View]) -> list[View]:
    """Return views of one shape, with the dimensions merged that all of them walk as one."""
    merged = [view.squeeze() for view in views]
    for dim in reversed(range(1, len(merged[0].shape))):
        if all(view.strides[dim - 1] == view.strides[dim] * view.shape[dim] for view in merged):
            old = merged[0].shape
            shape = (*old[: dim - 1], old[dim - 1] * old[dim], *old[dim + 1 :])
            merged = [
                replace(view, shape=shape, strides=view.strides[: dim - 1] + view.strides[dim:])
                for view in merged
            ]
    return merged
