"""Primitives that rescale each row by statistics of its own.

Each expands to reductions and pointwise operations over the same axes, and so does its pullback,
which lets the compiler make one row kernel of either. 16-bit floats are worked on in float32.
"""

from __future__ import annotations

from dataclasses import replace
from math import prod

from rushlight.ir.dtypes import widened
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.pointwise import cast
from rushlight.ir.ops.reductions import Max, Sum
from rushlight.ir.ops.sources import constant
from rushlight.ir.primitive import Composite, Gradients, ResultType, Saves, primitive
from rushlight.ir.shapes import Axes


@primitive
class RowWise(Composite):
    """Keeps the shape. A row is the elements along sorted `axes`."""

    axes: Axes

    def result_type(self, x: Node) -> ResultType:
        return x.shape, x.dtype

    def batched(self, x: Node) -> Node:
        return replace(self, axes=tuple(axis + 1 for axis in self.axes))(x)


class Softmax(RowWise):
    """`exp(x) / sum(exp(x))`."""

    saves = Saves.RESULT

    def expand(self, x: Node) -> Node:
        powers = pw.exp(_below_peak(x, self.axes))
        return cast(powers * (1 / Sum(self.axes)(powers)), x.dtype)

    def pullback(self, grad: Node, result: Node, x: Node) -> Gradients:
        grad, shares = _wide(grad), _wide(result)
        return (pw.scale(grad - Sum(self.axes)(pw.scale(grad, shares)), shares),)


class LogSoftmax(RowWise):
    """`x - log(sum(exp(x)))`."""

    saves = Saves.RESULT

    def expand(self, x: Node) -> Node:
        lowered = _below_peak(x, self.axes)
        return cast(lowered - pw.log(Sum(self.axes)(pw.exp(lowered))), x.dtype)

    def pullback(self, grad: Node, result: Node, x: Node) -> Gradients:
        grad = _wide(grad)
        return (grad - pw.scale(Sum(self.axes)(grad), pw.exp(_wide(result))),)


@primitive
class Standardize(RowWise):
    """`d / sqrt(mean(d**2) + eps)`, where `d` is `x - mean(x)` if `centered` and else `x`."""

    eps: float
    centered: bool
    saves = Saves.INPUTS

    def _parts(self, x: Node) -> tuple[Node, Node]:
        """The result before it is rounded, and each row's factor."""
        x = _wide(x)
        if self.centered:
            mean, spread = moments(x, self.axes)
            x = x - mean
        else:
            spread = _mean(x * x, self.axes)
        factor = 1 / pw.sqrt(spread + self.eps)
        return x * factor, factor

    def expand(self, x: Node) -> Node:
        return cast(self._parts(x)[0], x.dtype)

    def pullback(self, grad: Node, result: Node, x: Node) -> Gradients:
        grad, (y, factor) = _wide(grad), self._parts(x)
        along = _mean(grad * y, self.axes)
        if self.centered:
            grad = grad - _mean(grad, self.axes)
        return ((grad - y * along) * factor,)


def moments(x: Node, axes: Axes) -> tuple[Node, Node]:
    """The mean and the uncorrected variance. Two passes, so that a large mean cancels nothing."""
    mean = _mean(x, axes)
    deviation = x - mean
    return mean, _mean(deviation * deviation, axes)


def _wide(x: Node) -> Node:
    return cast(x, widened(x.dtype))


def _mean(x: Node, axes: Axes) -> Node:
    return Sum(axes)(x) / constant(
        prod(x.shape[axis] for axis in axes), x.dtype, x.device, may_vary=True
    )


def _below_peak(x: Node, axes: Axes) -> Node:
    """`x` less its row's largest element, so that `exp` cannot overflow."""
    x = _wide(x)
    return x - Max(axes)(x) if x.size else x
