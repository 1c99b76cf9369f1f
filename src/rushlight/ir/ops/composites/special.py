"""Special functions that are built from the pointwise table but have a derivative of their own.

They take float32 or float64, and sum as many terms of each series as that precision needs.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

from rushlight.ir.dtypes import float64
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.primitive import Composite, Gradients, ResultType, Saves, primitive

_ERF_SLOPE = 2 / math.sqrt(math.pi)
# With this parameter, Winitzki's closed form is within 0.2% of the inverse everywhere.
_WINITZKI = 0.147
_EULER = 0.5772156649015329
# The Bernoulli numbers B2, B4, ...
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)


class Special(Composite):
    """A function of each element."""

    saves = Saves.INPUTS

    def result_type(self, x: Node) -> ResultType:
        return x.shape, x.dtype

    def batched(self, x: Node) -> Node:
        return self(x)


def _polynomial(x: Node, coefficients: Sequence[float]) -> Node:
    """`sum(coefficients[k] * x**k)`, for at least two of them."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


def _inverse_erf(size: Node, rest: Node, log_rest: Node, steps: int) -> Node:
    """The `y >= 0` with `erf(y) == size` and `erfc(y) == rest`. The smaller of those is exact."""
    depth = -(log_rest + pw.log1p(size))
    middle = 2 / (math.pi * _WINITZKI) - depth * 0.5
    depth = pw.absolute(depth) / _WINITZKI
    y = pw.sqrt(depth / (pw.sqrt(middle * middle + depth) + middle))
    # Each step of Halley's method about triples the correct digits.
    for _ in range(steps):
        excess = pw.where(pw.less(size, 0.5), pw.erf(y) - size, rest - pw.erfc(y))
        y = y - excess / (_ERF_SLOPE * pw.exp(-(y * y)) + y * excess)
    return pw.where(pw.equal(rest, 0), math.inf, y)


@primitive
class InverseErf(Special):
    """The `y` with `erf(y) == x`."""

    saves = Saves.RESULT

    def expand(self, x: Node) -> Node:
        size = pw.absolute(x)
        steps = 3 if x.dtype is float64 else 2
        return pw.copysign(_inverse_erf(size, 1 - size, pw.log1p(-size), steps), x)

    def pullback(self, grad: Node, result: Node, x: Node) -> Gradients:
        return (pw.scale(grad, pw.exp(result * result) / _ERF_SLOPE),)


@primitive
class NormalQuantile(Special):
    """The `y` that a standard normal falls below with probability `p`."""

    saves = Saves.RESULT

    def expand(self, p: Node) -> Node:
        rest = pw.minimum(p, 1 - p) * 2
        # The far tail of float64, which `InverseErf` cannot reach, takes one more step.
        y = _inverse_erf(1 - rest, rest, pw.log(rest), 4 if p.dtype is float64 else 2)
        return pw.copysign(y * math.sqrt(2), p - 0.5)

    def pullback(self, grad: Node, result: Node, p: Node) -> Gradients:
        return (pw.scale(grad, pw.exp(result * result * 0.5) * math.sqrt(math.tau)),)


def _asymptotic(x: Node) -> tuple[int, Sequence[float]]:
    """From where Stirling's series has all the digits of `x`, and the numbers that it needs."""
    return (10, _BERNOULLI) if x.dtype is float64 else (5, _BERNOULLI[:4])


@cache
def _zeta_less_one(s: int) -> float:
    """`sum(n**-s)` from `n = 2`, with the tail by Euler and Maclaurin's formula."""
    n = 20
    corrections = (
        b * math.perm(s + 2 * k - 2, 2 * k - 1) / math.factorial(2 * k) / n ** (s + 2 * k - 1)
        for k, b in enumerate(_BERNOULLI, 1)
    )
    return math.fsum(
        [*(j**-s for j in range(2, n)), n ** (1 - s) / (s - 1), n**-s / 2, *corrections]
    )


@primitive
class LogGamma(Special):
    """`log(abs(gamma(x)))`."""

    def expand(self, x: Node) -> Node:
        far, bernoulli = _asymptotic(x)
        is_reflected = pw.less(x, -0.5)
        z = pw.where(is_reflected, -x, x)
        is_near = pw.less(z, far)

        # `gamma(z + 1) == z * gamma(z)` leads to `2 + t`, whose series keeps the zeros at 1 and 2.
        whole = pw.rint(z)
        t = z - whole
        steps = pw.where(pw.equal(whole, 0), pw.absolute(z) * (1 + z), 1)
        steps = pw.where(pw.equal(whole, 1), z, steps)
        for step in range(2, far):
            steps = pw.where(pw.less(step, whole), steps * (t + step), steps)
        logarithm = pw.log(pw.where(is_near, steps, z))
        # Each term is at most a quarter of the one before.
        powers = range(2, 28 if x.dtype is float64 else 13)
        series = _polynomial(t, [1 - _EULER, *((-1) ** k * _zeta_less_one(k) / k for k in powers)])
        near = t * series + pw.where(pw.less(whole, 2), -logarithm, logarithm)

        inverse = 1 / z
        stirling = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(bernoulli, 1)]
        tail = inverse * _polynomial(inverse * inverse, stirling) + (math.log(math.tau) - 1) / 2
        direct = pw.where(is_near, near, (z - 0.5) * (logarithm - 1) + tail)
        reflected = -pw.log(pw.absolute(z * pw.sin(t * math.pi)) / math.pi) - direct
        is_pole = pw.equal(z, math.inf) | (is_reflected & pw.equal(t, 0))
        return pw.where(is_pole, math.inf, pw.where(is_reflected, reflected, direct))

    def pullback(self, grad: Node, result: Node, x: Node) -> Gradients:
        return (pw.scale(grad, Polygamma(0)(x)),)


def _integer_power(x: Node, exponent: int) -> Node:
    result = x
    for digit in f"{exponent:b}"[1:]:
        result = result * result * x if digit == "1" else result * result
    return result


@primitive
class Polygamma(Special):
    """Derivative number `order + 1` of `LogGamma`."""

    order: int

    def expand(self, x: Node) -> Node:
        n, sign = self.order, (-1) ** self.order
        far, bernoulli = _asymptotic(x)
        far += n
        is_reflected = pw.less(x, 0)
        z = pw.where(is_reflected, 1 - x, x)

        # Up to sign and `n!`, this is `sum((z + j)**-(n + 1))`: `far` terms, then their integral.
        inverse = 1 / (z + far)
        weights = [b * math.comb(2 * k + n - 1, n) / (2 * k) for k, b in enumerate(bernoulli, 1)]
        total = inverse * (0.5 + inverse * _polynomial(inverse * inverse, weights))
        total = _integer_power(inverse, n) * (total + 1 / n) if n else total - pw.log(z + far)
        for j in reversed(range(far)):
            total = total + _integer_power(1 / (z + j if j else z), n + 1)
        direct = total * (-sign * math.factorial(n))

        t = x - pw.rint(x)
        cotangent = pw.sin((0.5 - pw.absolute(t)) * math.pi) / pw.sin(t * math.pi)
        poles = _polynomial(cotangent, _cotangent_derivative(n)) * math.pi ** (n + 1)
        # Only the odd orders go to the same infinity on both sides of a pole.
        reflected = pw.where(pw.equal(t, 0), math.inf if n % 2 else math.nan, direct * sign - poles)
        return pw.where(is_reflected, reflected, direct)

    def pullback(self, grad: Node, result: Node, x: Node) -> Gradients:
        return (pw.scale(grad, Polygamma(self.order + 1)(x)),)


def _cotangent_derivative(order: int) -> list[int]:
    """That derivative as a polynomial in the cotangent `c` itself, whose slope is `-1 - c**2`."""
    terms = [0, 1]
    for _ in range(order):
        slope = [power * term for power, term in enumerate(terms)][1:]
        terms = [-a - b for a, b in zip([*slope, 0, 0], [0, 0, *slope], strict=True)]
    return terms


@primitive
class BesselI(Special):
    """The modified Bessel function of the first kind, of a small `order`."""

    order: int

    def expand(self, x: Node) -> Node:
        # The asymptotic series can come no closer than `exp(-2 * far)`.
        far, count = (20, 36) if x.dtype is float64 else (9, 17)
        n, size = self.order, pw.absolute(x)
        rising = [
            (far / 2) ** (2 * k + n) / (math.factorial(k) * math.factorial(k + n))
            for k in range(count)
        ]
        near = _polynomial(size * size / far**2, rising)
        near = near * _integer_power(size / far, n) if n else near

        falling = [1 / math.sqrt(math.tau)]
        for k in range(1, count):
            falling.append(falling[-1] * ((2 * k - 1) ** 2 - 4 * n * n) / (8 * k * far))
        # In two factors, `exp(size)` overflows no sooner than the result does.
        root = pw.exp(size * 0.5)
        beyond = root * (_polynomial(far / size, falling) / pw.sqrt(size)) * root
        result = pw.where(
            pw.less(size, far), near, pw.where(pw.equal(size, math.inf), size, beyond)
        )
        return pw.copysign(result, x) if n % 2 else result

    def pullback(self, grad: Node, result: Node, x: Node) -> Gradients:
        below, above = BesselI(abs(self.order - 1))(x), BesselI(self.order + 1)(x)
        return (pw.scale(grad, below * 0.5 + above * 0.5 if self.order else above),)
