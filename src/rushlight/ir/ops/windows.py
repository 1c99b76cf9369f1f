"""Sliding windows, from which pooling and convolution are made."""

from __future__ import annotations

from rushlight.ir.dtypes import int64
from rushlight.ir.errors import ShapeError
from rushlight.ir.node import Node
from rushlight.ir.ops.movement import Slice, View
from rushlight.ir.ops.sources import constant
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
class Trim(Slice):
    """What is left of a result that was computed in whole steps of `stride` along its last axes.

    It is recorded even where it leaves everything, so that odd and even lengths have one graph.
    """

    stride: tuple[int, ...]


def trim(x: Node, starts: Shape, lengths: Shape, stride: tuple[int, ...]) -> Node:
    lead, axes = x.ndim - len(lengths), tuple(range(x.ndim))
    moved = {axis: start for axis, start in enumerate(starts, lead) if start}
    region = Trim((*x.shape[:lead], *lengths), axes, (1,) * x.ndim, tuple(moved), stride)
    return region(x, *(constant(start, int64, x.device) for start in moved.values()))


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


def remainders(node: Node) -> Shape:
    """What is left over of the lengths that `node` goes along in strides, if it does."""
    op, lengths = node.op, node.shape
    if isinstance(op, Fold):
        op = op.windows
    elif isinstance(op, Windows):
        lengths = node.inputs[0].shape
    elif not isinstance(op, Trim):
        return ()
    ends = zip(lengths[-len(op.stride) :], op.stride, strict=True)
    return tuple([length % step for length, step in ends])
