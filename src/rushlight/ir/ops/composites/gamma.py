"""The distribution function `F` of `gamma(a)`, and how its quantiles move with `a`, in float64."""

from __future__ import annotations

import math

from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.composites.special import LogGamma, Polygamma
from rushlight.ir.ops.movement import positions, reshape
from rushlight.ir.ops.reductions import Sum
from rushlight.ir.primitive import Composite, Gradients, ResultType, primitive

# Below this value, so many terms of the series leave an error of `2**24 / 24!`.
_SERIES_LIMIT, _TERMS = 2.0, 24
# The trapezoid rule's count of points, its first and their spacing. The coarse one gives seven
# digits or more, which is enough for the gradient of a draw, and the fine one nearly all.
_Grid = tuple[int, float, float]
_COARSE, _FINE = (40, -3.4, 0.19), (80, -3.6, 0.095)


@primitive
class IncompleteGamma(Composite):
    """`(a, x) -> F`, the regularised lower incomplete gamma function, for finite `x >= 0`."""

    def result_type(self, a: Node, x: Node) -> ResultType:
        return x.shape, x.dtype

    def expand(self, a: Node, x: Node) -> Node:
        y = _log_unless_zero(x)
        is_small, near, far = _ranges(y)
        n, powers = _series(near)
        start = _total(powers / (a + n)) * pw.exp(a * near - LogGamma()(a))
        side, _, weights = _tail(a, far, _FINE)
        tail = _total(weights) * _density_of_log(a, far)
        level = pw.where(is_small, start, pw.where(pw.less(side, 0), tail, 1 - tail))
        return pw.where(pw.equal(x, 0), a * 0, pw.minimum(level, 1))

    def pullback(self, grad: Node, result: Node, a: Node, x: Node) -> Gradients:
        y, is_zero = _log_unless_zero(x), pw.equal(x, 0)
        of_a = pw.where(is_zero, 0, -_slope(a, y, _FINE) * _density_of_log(a, y))
        power = pw.where(is_zero, pw.scale(a - 1, pw.log(x)), (a - 1) * y)
        return pw.scale(grad, of_a), pw.scale(grad, pw.exp(power - x - LogGamma()(a)))

    def batched(self, a: Node, x: Node) -> Node:
        return self(a, x)


@primitive
class ImplicitLogGamma(Composite):
    """`(a, y) -> y`, the log of a draw from `gamma(a)`, which keeps its quantile as `a` moves.

    For the distribution function `F`, the slope is `-(dF/da) / (dF/dy)`.
    """

    def result_type(self, a: Node, y: Node) -> ResultType:
        return y.shape, y.dtype

    def expand(self, a: Node, y: Node) -> Node:
        return y

    def pullback(self, grad: Node, result: Node, a: Node, y: Node) -> Gradients:
        return pw.scale(grad, _slope(a, result, _COARSE)), None

    def batched(self, a: Node, y: Node) -> Node:
        return self(a, y)


def _slope(a: Node, y: Node, grid: _Grid) -> Node:
    """`dF/da` is the integral of `(log(t) - digamma(a))` times the density, over either tail."""
    (is_small, near, far), next_digamma = _ranges(y), Polygamma(0)(a + 1)
    n, powers = _series(near)
    inverse = 1 / (a + n)
    start = _total(powers * inverse * (next_digamma - near - n * inverse * (1 / a)))
    side, u, weights = _tail(a, far, grid)
    tail = _total((side * (far - (next_digamma - 1 / a)) + u) * weights)
    return pw.where(is_small, start * pw.exp(pw.exp(near)), tail)


def _ranges(y: Node) -> tuple[Node, Node, Node]:
    """Where the series serves, and `y` kept within its range and within that of the integral."""
    limit = math.log(_SERIES_LIMIT)
    is_small = pw.less(y, limit)
    return is_small, pw.where(is_small, y, limit), pw.where(is_small, limit, y)


def _series(y: Node) -> tuple[Node, Node]:
    """Each `n` and `(-x)**n / n!` of `F = x**a / gamma(a) * sum((-x)**n / (n! * (a + n)))`."""
    n = _counting(_TERMS, y)
    sign = 1 - pw.absolute(n - pw.rint(n * 0.5) * 2) * 2
    return n, sign * pw.exp(n * y - LogGamma()(n + 1))


def _tail(a: Node, y: Node, grid: _Grid) -> tuple[Node, Node, Node]:
    """The side of the smaller tail, points `u` in it, and their mass over the density at `y`.

    A point is `t = x * exp(side * u)`, with `x = exp(y)` and `u = width * exp(s - exp(-s))`.
    The integrand then dies off doubly exponentially in `s`, which suits the trapezoid rule.
    """
    points, first, spacing = grid
    x, s = pw.exp(y), _counting(points, a) * spacing + first
    side = 1 - pw.cast(pw.less(x, a), a.dtype) * 2
    u = pw.exp(s - pw.exp(-s)) / (pw.absolute(x - a) + pw.sqrt(x))
    density = pw.exp(side * u * a - x * pw.expm1(side * u))
    return side, u, density * u * (1 + pw.exp(-s)) * spacing


def _density_of_log(a: Node, y: Node) -> Node:
    """`dF/dy`."""
    return pw.exp(a * y - pw.exp(y) - LogGamma()(a))


def _log_unless_zero(x: Node) -> Node:
    return pw.log(pw.where(pw.equal(x, 0), 1, x))


def _counting(count: int, like: Node) -> Node:
    """0, 1, 2, ... along a new first axis."""
    return pw.cast(positions((count, *like.shape), 0, like.device), like.dtype)


def _total(terms: Node) -> Node:
    return reshape(Sum((0,))(terms), terms.shape[1:])
