"""Sliding windows, from which pooling and convolution are made."""

from __future__ import annotations

from rushlight.ir.errors import ShapeError
from rushlight.ir.node import Node
from rushlight.ir.ops.movement import View
from rushlight.ir.primitive import Fusion, Gradients, Primitive, ResultType, Saves, primitive
from rushlight.ir.shapes import Shape, Strides


@primitive
class Windows(View):
    """`(..., *lengths) -> (..., *counts, *size)`: every window that fits in the last axes."""

    size: Shape
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    varying = ("size",)

    @property
    def spans(self) -> Shape:
        """How far one window reaches along each axis."""
        return tuple((n - 1) * gap + 1 for n, gap in zip(self.size, self.dilation, strict=True))

    def counts(self, lengths: Shape) -> Shape:
        if any(span > length for span, length in zip(self.spans, lengths, strict=True)):
            raise ShapeError(
                "a window must fit in its padded input",
                got={"window": self.spans, "input": lengths},
            )
        fits = zip(lengths, self.spans, self.stride, strict=True)
        return tuple((length - span) // step + 1 for length, span, step in fits)

    def result_type(self, x: Node) -> ResultType:
        lead = x.ndim - len(self.size)
        return (*x.shape[:lead], *self.counts(x.shape[lead:]), *self.size), x.dtype

    def strides(self, shape: Shape, strides: Strides) -> Strides:
        lead = len(shape) - len(self.size)
        between = (unit * step for unit, step in zip(strides[lead:], self.stride, strict=True))
        within = (unit * gap for unit, gap in zip(strides[lead:], self.dilation, strict=True))
        return (*strides[:lead], *between, *within)

    def pullback(self, grad: Node, result: Node, x: Node) -> Gradients:
        return (Fold(self, x.shape[x.ndim - len(self.size) :])(grad),)

    def batched(self, x: Node) -> Node:
        return self(x)


@primitive
class Fold(Primitive):
    """`(..., *counts, *size) -> (..., *lengths)`: add windows back where `windows` took them."""

    windows: Windows
    lengths: Shape
    varying = ("windows", "lengths")
    fusion = Fusion.ASSEMBLY
    saves = Saves.NOTHING

    def result_type(self, x: Node) -> ResultType:
        return (*x.shape[: x.ndim - 2 * len(self.lengths)], *self.lengths), x.dtype

    def pullback(self, grad: Node, result: Node, x: Node) -> Gradients:
        return (self.windows(grad),)

    def batched(self, x: Node) -> Node:
        return self(x)
