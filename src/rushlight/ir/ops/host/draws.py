"""Random draws that need rejection, which takes no fixed amount of work, and their gradient."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from rushlight.ir.dtypes import float64
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.composites.special import LogGamma, Polygamma
from rushlight.ir.ops.movement import positions, reshape
from rushlight.ir.ops.reductions import Sum
from rushlight.ir.primitive import Composite, Gradients, HostCall, ResultType, primitive

# Below this draw, so many terms of the series leave an error of `2**24 / 24!`.
_SERIES_LIMIT, _TERMS = 2.0, 24
# The trapezoid rule's points, which give the integral about nine digits.
_POINTS, _FIRST, _SPACING = 40, -3.4, 0.19


@primitive
class Draw(HostCall):
    """`(seed, *parameters)`: one draw for each element of the float64 parameters, or NaN where
    they are not finite. The axes of `seed` are the first axes of the others."""

    law: Literal["log_gamma", "poisson", "binomial"]
    differentiable = False

    def result_type(self, seed: Node, *parameters: Node) -> ResultType:
        return parameters[0].shape, float64

    def compute(self, seeds: NDArray[Any], *parameters: NDArray[Any]) -> NDArray[Any]:
        is_valid = np.isfinite(sum(parameters))
        given, draws = [np.where(is_valid, x, 1.0) for x in parameters], np.empty(is_valid.shape)
        for at in np.ndindex(seeds.shape):
            rng, (first, *others) = np.random.default_rng(int(seeds[at])), (x[at] for x in given)
            if self.law == "log_gamma":
                # `gamma(a)` is `gamma(a + 1) * uniform**(1 / a)`, whose logarithm never underflows.
                wait = rng.standard_exponential(first.shape)
                draws[at] = np.log(rng.standard_gamma(first + 1)) - wait / first
            elif self.law == "poisson":
                draws[at] = rng.poisson(first)
            else:
                draws[at] = rng.binomial(first.astype(np.int64), *others)
        return np.where(is_valid, draws, np.nan)

    def batched(self, *inputs: Node) -> Node:
        return self(*inputs)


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
        limit, centre = math.log(_SERIES_LIMIT), Polygamma(0)(a + 1)
        is_small = pw.less(result, limit)
        near = _by_series(a, pw.where(is_small, result, limit), centre)
        far = _by_integral(a, pw.where(is_small, limit, result), centre - 1 / a)
        return pw.scale(grad, pw.where(is_small, near, far)), None

    def batched(self, a: Node, y: Node) -> Node:
        return self(a, y)


def _counting(count: int, like: Node) -> Node:
    """0, 1, 2, ... along a new first axis."""
    return pw.cast(positions((count, *like.shape), 0, like.device), like.dtype)


def _by_series(a: Node, y: Node, next_digamma: Node) -> Node:
    """From `F = x**a / gamma(a) * sum((-x)**n / (n! * (a + n)))`, where `x = exp(y)`."""
    n = _counting(_TERMS, a)
    sign = 1 - pw.absolute(n - pw.rint(n * 0.5) * 2) * 2
    powers, inverse = sign * pw.exp(n * y - LogGamma()(n + 1)), 1 / (a + n)
    terms = powers * inverse * (next_digamma - y - n * inverse * (1 / a))
    return reshape(Sum((0,))(terms), a.shape) * pw.exp(pw.exp(y))


def _by_integral(a: Node, y: Node, digamma: Node) -> Node:
    """`dF/da` is the integral of `(log(t) - digamma(a))` times the density, over either tail.

    This takes the smaller tail, as `t = x * exp(side * u)` with `u = width * exp(s - exp(-s))`.
    The integrand then dies off doubly exponentially in `s`, which suits the trapezoid rule.
    """
    x, s = pw.exp(y), _counting(_POINTS, a) * _SPACING + _FIRST
    side = 1 - pw.cast(pw.less(x, a), a.dtype) * 2
    u = pw.exp(s - pw.exp(-s)) / (pw.absolute(x - a) + pw.sqrt(x))
    density = pw.exp(side * u * a - x * pw.expm1(side * u))
    terms = (side * (y - digamma) + u) * density * u * (1 + pw.exp(-s))
    return reshape(Sum((0,))(terms), a.shape) * _SPACING
