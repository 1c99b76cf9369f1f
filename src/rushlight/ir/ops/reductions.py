"""Primitives that combine the elements along axes."""

from __future__ import annotations

from math import prod
from typing import ClassVar

from rushlight.ir.dtypes import INTEGER_RANGES, int8, int32, int64
from rushlight.ir.errors import ShapeError
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.identities import InRange
from rushlight.ir.ops.movement import broadcast, flip, narrow, pad, reshape
from rushlight.ir.ops.pointwise import Pointwise, cast
from rushlight.ir.ops.sources import iota
from rushlight.ir.primitive import Fusion, Gradients, Primitive, ResultType, Saves, primitive
from rushlight.ir.shapes import Axes, Shape, collapsed
from rushlight.ir.tracer import substitutable


@primitive
class Reduction(Primitive):
    """Combine the elements along sorted `axes`, which stay in the shape with length 1."""

    axes: Axes
    fusion = Fusion.REDUCTION
    combine: ClassVar[Pointwise]

    def result_type(self, x: Node) -> ResultType:
        return collapsed(x.shape, self.axes), x.dtype

    def batched(self, x: Node) -> Node:
        return type(self)(tuple(axis + 1 for axis in self.axes))(x)


class Sum(Reduction):
    combine = pw.add
    saves = Saves.NOTHING

    def pullback(self, grad: Node, result: Node, x: Node) -> Gradients:
        return (broadcast(grad, x.shape),)


class Product(Reduction):
    combine = pw.multiply
    saves = Saves.INPUTS

    def pullback(self, grad: Node, result: Node, x: Node) -> Gradients:
        # The product of all the others, axis by axis. Dividing by `x` would fail at zeros.
        for axis in self.axes:
            others = _products_before(x, axis) * flip(
                _products_before(flip(x, (axis,)), axis), (axis,)
            )
            grad, x = pw.scale(grad, others), Product((axis,))(x)
        return (grad,)


class Extremum(Reduction):
    """NaN wins. There is no extremum of nothing."""

    def result_type(self, x: Node) -> ResultType:
        if any(x.shape[axis] == 0 for axis in self.axes):
            raise ShapeError(
                f"{self.name} needs at least one element", got={"shape": x.shape, "axes": self.axes}
            )
        return super().result_type(x)

    def pullback(self, grad: Node, result: Node, x: Node) -> Gradients:
        # Ties share the gradient, so it cannot depend on a back end's loop order.
        won = pw.attains(x, result)
        return (pw.where(won, grad / Sum(self.axes)(cast(won, grad.dtype)), 0),)


class Max(Extremum):
    combine = pw.maximum


class Min(Extremum):
    combine = pw.minimum


class FirstMax(Max):
    """`Max` whose whole gradient goes to the first winner, as max pooling needs."""

    def pullback(self, grad: Node, result: Node, x: Node) -> Gradients:
        first = _first_winner(x, result, self.axes)
        return (pw.where(pw.equal(first, _ranks(x, self.axes)), grad, 0),)


@primitive
class Scan(Primitive):
    """The running result of `combine` along `axis`, each element included in its own."""

    axis: int
    fusion = Fusion.SEQUENTIAL
    combine: ClassVar[Pointwise]

    def result_type(self, x: Node) -> ResultType:
        return x.shape, x.dtype

    def batched(self, x: Node) -> Node:
        return type(self)(self.axis + 1)(x)


class CumulativeSum(Scan):
    combine = pw.add
    saves = Saves.NOTHING

    def pullback(self, grad: Node, result: Node, x: Node) -> Gradients:
        return (flip(self(flip(grad, (self.axis,))), (self.axis,)),)


class CumulativeProduct(Scan):
    combine = pw.multiply
    saves = Saves.INPUTS

    def pullback(self, grad: Node, result: Node, x: Node) -> Gradients:
        # Solve `tail[i] = grad[i] + x[i + 1] * tail[i + 1]` by doubling, which never divides.
        tail, factor, distance = grad, _shifted(x, self.axis, -1, 0), 1
        while distance < x.shape[self.axis]:
            tail = tail + pw.scale(_shifted(tail, self.axis, -distance, 0), factor)
            factor = factor * _shifted(factor, self.axis, -distance, 0)
            distance *= 2
        return (pw.scale(tail, _products_before(x, self.axis)),)


class CumulativeMax(Scan):
    """It serves to find positions. The values are gathered there, and carry the gradient."""

    combine = pw.maximum
    differentiable = False


def _shifted(x: Node, axis: int, distance: int, fill: int) -> Node:
    """`x` moved `distance` places towards the end of `axis`."""
    length = x.shape[axis]
    gap = min(abs(distance), length)
    kept = narrow(x, axis, 0 if distance > 0 else gap, length - gap)
    width = (gap, 0) if distance > 0 else (0, gap)
    return pad(kept, [width, *[(0, 0)] * (x.ndim - axis - 1)], fill)


def _products_before(x: Node, axis: int) -> Node:
    return CumulativeProduct(axis)(_shifted(x, axis, 1, 1))


def _ranks(x: Node, axes: Axes) -> Node:
    """Each element's C-order position within `axes`, in the narrowest type that has room."""
    shape = tuple(extent if axis in axes else 1 for axis, extent in enumerate(x.shape))
    ranks = reshape(iota(prod(shape), x.device), shape)
    return cast(ranks, next(t for t in (int8, int32, int64) if prod(shape) < INTEGER_RANGES[t][1]))


def _first_winner(x: Node, extremum: Node, axes: Axes) -> Node:
    ranks = _ranks(x, axes)
    return Min(axes)(pw.where(pw.attains(x, extremum), ranks, INTEGER_RANGES[ranks.dtype][1]))


@substitutable
def arg_extremum(extremum: Extremum, x: Node) -> Node:
    """The C-order position, within the reduced axes, of the first winner or the first NaN."""
    first = _first_winner(x, extremum(x), extremum.axes)
    return InRange(prod(x.shape[axis] for axis in extremum.axes))(cast(first, int64))


def sum_to(x: Node, shape: Shape) -> Node:
    """Undo a broadcast from `shape` by summing."""
    aligned = (*(1,) * (len(x.shape) - len(shape)), *shape)
    axes = tuple([axis for axis, extent in enumerate(aligned) if extent != x.shape[axis]])
    return reshape(Sum(axes)(x) if axes else x, shape)
