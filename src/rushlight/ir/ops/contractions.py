"""Sums of products."""

from __future__ import annotations

from rushlight.ir.dtypes import DType, float32
from rushlight.ir.node import Node
from rushlight.ir.ops.movement import (
    broadcast,
    reshape,
    transpose,
)
from rushlight.ir.primitive import (
    Composite,
    Fusion,
    Gradients,
    Primitive,
    ResultType,
    Saves,
    primitive,
)
from rushlight.ir.shapes import Axes, broadcast_shapes, collapsed


@primitive
class Contract(Primitive):
    """The sum of `a * b` along `axes`, which stay with length 1. The operands have equal rank.

    Kernels run their vectors along the axes that only `b` has, and those end up innermost in
    memory. So a convolution, whose weights are `b`, comes out channels-last.

    With a `precision`, both operands are rounded to that, here and in the gradients. They may then
    be of that dtype already, and the sums and the result are float32.
    """

    axes: Axes
    precision: DType | None = None
    fusion = Fusion.CONTRACTION
    saves = Saves.OTHER_INPUTS

    def result_type(self, a: Node, b: Node) -> ResultType:
        assert a.ndim == b.ndim and (self.precision or a.dtype is b.dtype)
        shape = collapsed(broadcast_shapes(self.name, a.shape, b.shape), self.axes)
        return shape, float32 if self.precision else a.dtype

    def pullback(self, grad: Node, result: Node, a: Node, b: Node) -> Gradients:
        full = broadcast_shapes(self.name, a.shape, b.shape)

        def towards(x: Node, left: Node, right: Node) -> Node | None:
            spread = tuple(axis for axis, extent in enumerate(full) if x.shape[axis] != extent)
            total = Contract(spread, self.precision)
            return broadcast(total(left, right), x.shape) if x.tracked else None

        return towards(a, grad, b), towards(b, a, grad)

    def batched(self, a: Node, b: Node) -> Node:
        return Contract(tuple(axis + 1 for axis in self.axes), self.precision)(a, b)


@primitive
class Matmul(Composite):
    """`(..., m, k), (..., k, n) -> (..., m, n)`. The leading axes have equal rank and broadcast."""

    precision: DType | None
    saves = Saves.OTHER_INPUTS

    def result_type(self, a: Node, b: Node) -> ResultType:
        assert len(a.shape) == len(b.shape) and a.shape[-1] == b.shape[-2] and a.dtype is b.dtype
        lead = broadcast_shapes("matmul", a.shape[:-2], b.shape[:-2])
        return (*lead, a.shape[-2], b.shape[-1]), a.dtype

    def expand(self, a: Node, b: Node) -> Node:
        rows, columns = reshape(a, (*a.shape, 1)), reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))
        sums = Contract((a.ndim - 1,), self.precision)(rows, columns)
        return reshape(sums, self.result_type(a, b)[0])

    def pullback(self, grad: Node, result: Node, a: Node, b: Node) -> Gradients:
        return (
            self(grad, transpose(b)) if a.tracked else None,
            self(transpose(a), grad) if b.tracked else None,
        )

    def batched(self, a: Node, b: Node) -> Node:
        return self(a, b)


matmul = Matmul(None)
