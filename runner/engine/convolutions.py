"""Turns aten's 2D convolutions, and their gradients, into products over windows.

Each operand is first copied into the layout that its kernel needs. `layouts.py` later removes
most of those copies.
"""

from typing import Any

import torch

from runner.engine.lower import copy
from runner.engine.program import Convolution, Node, Pass, Program, Reduce, Reduction, views_in
from runner.engine.views import View

CHANNELS_LAST, _OUTPUTS_LAST = (0, 2, 3, 1), (2, 3, 1, 0)
NAMES = ("convolution", "convolution_backward")


def lower_convolution(
    name: str, args: dict[str, Any], outs: list[View | None], program: Program
) -> list[Node] | None:
    """Return the nodes of one of `NAMES`, or None to leave it to torch."""
    floats = all(view.dtype == torch.float32 and view.size for view in views_in([args, outs]))
    plain = len(args["input"].shape) == 4 and args["groups"] == 1 and not args["transposed"]
    if not (floats and plain):
        return None
    lowering = _Lowering(args, program)
    if name == "convolution":
        lowering.forward(args["bias"], *views_in(outs))
    else:
        wanted = zip(outs, args["output_mask"], strict=True)
        lowering.backward(args["grad_output"], *(out if want else None for out, want in wanted))
    return lowering.nodes


def _pair(values: list[int]) -> tuple[int, int]:
    return values[0], values[-1]


class _Lowering:
    def __init__(self, args: dict[str, Any], program: Program) -> None:
        self.nodes: list[Node] = []
        self._images: View = args["input"]
        self._filters: View = args["weight"]
        self._program, self._padding = program, _pair(args["padding"])
        self._steps = _pair(args["stride"]), _pair(args["dilation"])

    def forward(self, bias: View | None, out: View) -> None:
        images, filters = self._padded_images(), self._laid_out(self._filters, _OUTPUTS_LAST)
        maps = self._program.temporary(out.shape, CHANNELS_LAST)
        self.nodes.append(Convolution(Pass.FORWARD, images, filters, maps, *self._steps, bias))
        self.nodes.append(copy(out, maps))

    def backward(
        self, grad: View, of_images: View | None, of_filters: View | None, of_bias: View | None
    ) -> None:
        maps = self._laid_out(grad, CHANNELS_LAST)
        if of_bias:
            self.nodes.append(Reduce(of_bias, maps.take([1, 0, 2, 3]), Reduction.SUM, 3))
        if of_filters:
            images, sums = self._padded_images(), self._zeros(of_filters.shape, _OUTPUTS_LAST)
            self.nodes.append(Convolution(Pass.FILTER_GRAD, images, sums, maps, *self._steps))
            self.nodes.append(copy(of_filters, sums))
        if of_images:
            filters, (sums, inside) = self._laid_out(self._filters, CHANNELS_LAST), self._canvas()
            self.nodes.append(Convolution(Pass.IMAGE_GRAD, sums, filters, maps, *self._steps))
            self.nodes.append(copy(of_images, inside))

    def _laid_out(self, source: View, order: tuple[int, ...]) -> View:
        out = self._program.temporary(source.shape, order)
        self.nodes.append(copy(out, source))
        return out

    def _zeros(self, shape: tuple[int, ...], order: tuple[int, ...]) -> View:
        out = self._program.temporary(shape, order)
        self.nodes.append(copy(out, 0))
        return out

    def _canvas(self) -> tuple[View, View]:
        """Return zeros of the padded images' shape, and the part of them inside the padding."""
        (count, channels, height, width), (above, left) = self._images.shape, self._padding
        whole = self._zeros((count, channels, height + 2 * above, width + 2 * left), CHANNELS_LAST)
        return whole, whole.narrow(2, above, height).narrow(3, left, width)

    def _padded_images(self) -> View:
        if not any(self._padding):
            return self._images
        whole, inside = self._canvas()
        self.nodes.append(copy(inside, self._images))
        return whole
