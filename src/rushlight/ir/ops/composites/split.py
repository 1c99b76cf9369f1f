"""Cutting a value into equal pieces, as gates and packed projections do."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.ir.node import Node
from rushlight.ir.ops.movement import Concat, narrow, zeros
from rushlight.ir.primitive import (
    Composite,
    Gradients,
    MultiPrimitive,
    ResultType,
    Saves,
    primitive,
)
from rushlight.ir.shapes import with_extent


@primitive
class Split(Composite, MultiPrimitive):
    """`count` equal slices along `axis`.

    Their gradients are written side by side once, where separate slices would each add into zeros.
    """

    axis: int
    count: int
    saves = Saves.NOTHING

    def result_types(self, x: Node) -> Sequence[ResultType]:
        shape = with_extent(x.shape, self.axis, x.shape[self.axis] // self.count)
        return [(shape, x.dtype)] * self.count

    def expand(self, x: Node) -> Sequence[Node]:
        length = x.shape[self.axis] // self.count
        return [narrow(x, self.axis, index * length, length) for index in range(self.count)]

    def pullback(self, grads: Sequence[Node | None], results: Sequence[Node], x: Node) -> Gradients:
        shares = (grad or zeros(y.shape, y) for grad, y in zip(grads, results, strict=True))
        return (Concat(self.axis)(*shares),)

    def batched(self, x: Node) -> Sequence[Node]:
        return Split(self.axis + 1, self.count).results(x)
