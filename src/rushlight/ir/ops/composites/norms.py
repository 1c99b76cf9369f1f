"""Norms along axes, and the distances between all pairs of rows."""

from __future__ import annotations

from math import inf

from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.contractions import matmul
from rushlight.ir.ops.identities import detached
from rushlight.ir.ops.movement import reshape, transpose
from rushlight.ir.ops.reductions import Max, Min, Sum
from rushlight.ir.ops.sources import scalar
from rushlight.ir.primitive import Composite, Gradients, ResultType, primitive
from rushlight.ir.shapes import Axes, broadcast_shapes
from rushlight.ir.symbols import larger


def p_norm(x: Node, axes: Axes, p: float) -> Node:
    if p == 0:
        return Sum(axes)(pw.sign(pw.where(pw.not_equal(x, x), 1, pw.absolute(x))))
    if p == 2:
        parts = (pw.real(x), pw.imag(x)) if x.dtype.is_complex else (x,)
        total = Sum(axes)(sum((part * part for part in parts[1:]), parts[0] * parts[0]))
        return pw.where(pw.equal(total, 0), 0, pw.sqrt(total))
    sizes = pw.absolute(x)
    if p == 1:
        return Sum(axes)(sizes)
    if abs(p) == inf:
        return extreme(sizes, axes, p > 0)
    powers = pw.power(sizes, scalar(p, sizes.dtype, x.device))
    total = Sum(axes)(pw.where(pw.equal(sizes, 0), 0 if p > 0 else inf, powers))
    root = pw.power(total, scalar(1 / p, sizes.dtype, x.device))
    return pw.where(pw.equal(total, 0 if p > 0 else inf), 0, root)


def extreme(sizes: Node, axes: Axes, largest: bool) -> Node:
    """Sizes are not negative, so the largest of none is 0."""
    if largest and any(sizes.shape[axis] == 0 for axis in axes):
        return Sum(axes)(sizes)
    return Max(axes)(sizes) if largest else Min(axes)(sizes)


def _gaps(a: Node, b: Node) -> Node:
    """`(..., m, d), (..., n, d) -> (..., m, n, d)`."""
    rows = reshape(a, (*a.shape[:-1], 1, a.shape[-1]))
    return rows - reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))


@primitive
class Distances(Composite):
    """`(..., m, d), (..., n, d) -> (..., m, n)`, where the leading axes have equal rank.

    Each input's gradient makes the differences again in a sum of its own. The derivative of the
    expansion would store them all, since both of its sums read them.
    """

    p: float

    def result_type(self, a: Node, b: Node) -> ResultType:
        batch = broadcast_shapes("cdist", a.shape[:-2], b.shape[:-2])
        return (*batch, a.shape[-2], b.shape[-2]), a.dtype

    def expand(self, a: Node, b: Node) -> Node:
        norms = p_norm(_gaps(a, b), (a.ndim,), self.p)
        return reshape(norms, norms.shape[:-1])

    def pullback(self, grad: Node, result: Node, a: Node, b: Node) -> Gradients:
        return (
            self._towards(a, b, grad, result) if a.tracked else None,
            self._towards(b, a, transpose(grad), transpose(result)) if b.tracked else None,
        )

    def _towards(self, mine: Node, other: Node, grad: Node, distances: Node) -> Node:
        if self.p == 2:
            # A product is far quicker. Centring keeps its two terms as small as the points' spread.
            weights = pw.where(pw.equal(distances, 0), 0, grad / distances)
            centre: Node = Sum((other.ndim - 2,))(detached(other)) / larger(other.shape[-2], 1)
            return (mine - centre) * Sum((mine.ndim - 1,))(weights) - matmul(
                weights, other - centre
            )
        gaps = _gaps(mine, other)
        grad, distances = (reshape(x, (*x.shape, 1)) for x in (grad, distances))
        if self.p in (0, 1):
            terms = grad * self.p * pw.sign(gaps)
        elif self.p == inf:
            terms = pw.where(pw.equal(pw.absolute(gaps), distances), grad * pw.sign(gaps), 0)
        else:
            share = pw.power(pw.absolute(gaps) / distances, self.p - 1)
            terms = pw.where(pw.equal(gaps, 0), 0, grad * pw.sign(gaps) * share)
        return reshape(Sum((mine.ndim - 1,))(terms), (*gaps.shape[:-2], gaps.shape[-1]))

    def batched(self, a: Node, b: Node) -> Node:
        return self(a, b)
