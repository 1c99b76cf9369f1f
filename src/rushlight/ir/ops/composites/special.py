"""Special functions that are built from the pointwise table but have a derivative of their own."""

from __future__ import annotations

import math

from rushlight.ir.dtypes import float64
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.primitive import Composite, Gradients, ResultType, Saves, primitive

_ERF_SLOPE = 2 / math.sqrt(math.pi)
# With this parameter, Winitzki's closed form is within 0.2% of the inverse everywhere.
_WINITZKI = 0.147


@primitive
class InverseErf(Composite):
    """The `y` with `erf(y) == x`, in float32 or float64."""

    saves = Saves.RESULT

    def result_type(self, x: Node) -> ResultType:
        return x.shape, x.dtype

    def expand(self, x: Node) -> Node:
        size = pw.absolute(x)
        depth = -(pw.log1p(-size) + pw.log1p(size))
        middle = 2 / (math.pi * _WINITZKI) - depth * 0.5
        depth = pw.absolute(depth) / _WINITZKI
        y = pw.sqrt(depth / (pw.sqrt(middle * middle + depth) + middle))
        # Each step of Halley's method about triples the correct digits.
        for _ in range(3 if x.dtype is float64 else 2):
            excess = pw.where(pw.less(size, 0.5), pw.erf(y) - size, (1 - size) - pw.erfc(y))
            y = y - excess / (_ERF_SLOPE * pw.exp(-(y * y)) + y * excess)
        return pw.copysign(pw.where(pw.equal(size, 1), math.inf, y), x)

    def pullback(self, grad: Node, result: Node, x: Node) -> Gradients:
        return (pw.scale(grad, pw.exp(result * result) / _ERF_SLOPE),)

    def batched(self, x: Node) -> Node:
        return self(x)
