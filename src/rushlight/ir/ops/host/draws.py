"""Random draws that need rejection, which takes no fixed amount of work, and their gradient."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from rushlight.ir.dtypes import float64
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.composites.special import Polygamma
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
        x = pw.exp(result)
        is_small = pw.less(x, _SERIES_LIMIT)
        near = _by_series(a, pw.where(is_small, x, _SERIES_LIMIT), result)
        far = _by_integral(a, pw.where(is_small, _SERIES_LIMIT, x), result)
        return pw.scale(grad, pw.where(is_small, near, far)), None

    def batched(self, a: Node, y: Node) -> Node:
        return self(a, y)


def _by_series(a: Node, x: Node, y: Node) -> Node:
    """From `F = exp(-x) * sum(x**(a + n) / gamma(a + n + 1))`."""
    term, excess = 1 / a, Polygamma(0)(a + 1) - y
    total = term * excess
    for n in range(1, _TERMS):
        inverse = 1 / (a + n)
        term, excess = term * x * inverse, excess + inverse
        total = total + term * excess
    return total


def _by_integral(a: Node, x: Node, y: Node) -> Node:
    """`dF/da` is the integral of `(log(t) - digamma(a))` times the density, over either tail.

    This takes the smaller tail, as `t = x * exp(side * u)` with `u = width * exp(s - exp(-s))`.
    The integrand then dies off doubly exponentially in `s`, which suits the trapezoid rule.
    """
    side = pw.copysign(x / x, x - a)
    s = pw.cast(positions((_POINTS, *a.shape), 0, a.device), a.dtype) * _SPACING + _FIRST
    u = pw.exp(s - pw.exp(-s)) / (pw.absolute(x - a) + pw.sqrt(x))
    density = pw.exp(side * u * a - x * pw.expm1(side * u))
    terms = (side * (y - Polygamma(0)(a)) + u) * density * u * (1 + pw.exp(-s))
    return reshape(Sum((0,))(terms), a.shape) * _SPACING
