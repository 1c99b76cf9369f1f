"""The trigonometric functions and their inverses."""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction

from rushlight.codegen.elementary.floats import copysign, format_of, is_negative, libm, sqrt
from rushlight.codegen.elementary.polynomials import PI, fitted, in_parts, series
from rushlight.codegen.values import F64, Value

# Just over `(pi / 4)**2`.
_LARGEST_SQUARE = 0.62
# With multiply-adds and without: the widths of float64 parts of pi/2 whose multiples can be
# subtracted from an angle, and the largest angle for which that is accurate. Beyond it libm serves.
_REDUCTIONS = {True: ((53, 53, 53), 2.0**40), False: ((33, 33, 33, 53), 2.0**20)}


def _sine_rest(z: Decimal) -> Decimal:
    """`(sin(r) / r - 1) / z`, where `z` is `r**2`."""
    return -series(lambda n: -z / ((2 * n + 2) * (2 * n + 3))) / 6


def _cosine_rest(z: Decimal) -> Decimal:
    """`(cos(r) - 1) / z`, where `z` is `r**2`."""
    return -series(lambda n: -z / ((2 * n + 1) * (2 * n + 2))) / 2


def _circular(name: str, x: Value, combine: Callable[[Value, Value, Value], Value]) -> Value:
    """`combine(n, sin(r), cos(r))`, where `x = n * pi / 2 + r`. Only the low bits of `n` hold."""
    k, r = x.k, x.to(F64)
    (widths, largest), wide = _REDUCTIONS[k.machine.has_fma], format_of(r)
    shifted = k.fma(r, 2 / math.pi, wide.rounder)
    n = shifted - wide.rounder
    for part in in_parts(Fraction(PI) / 2, *(widths if x.type.bits == 64 else widths[:-1])):
        r = k.fma(n, -part, r)
    r = r.to(x.type)
    square = r * r
    sine = k.fma(r * square, fitted(square, _sine_rest, 0, _LARGEST_SQUARE, (2, 5)), r)
    cosine = k.fma(square, fitted(square, _cosine_rest, 0, _LARGEST_SQUARE, (3, 6)), 1.0)
    quadrant = shifted.bits_as(wide.integer).to(format_of(x).integer)
    result = k.variable(combine(quadrant, copysign(sine, r), cosine))
    is_large = abs(x) > largest
    with k.when(k.any(is_large)):
        result.set(k.select(is_large, libm(name, x), result.get()))
    return result.get()


def _sine_in(quadrant: Value, sine: Value, cosine: Value) -> Value:
    size = sine.k.select((quadrant & 1).equals(0), sine, cosine)
    return sine.k.select((quadrant & 2).equals(0), size, -size)


def sin(x: Value) -> Value:
    return _circular("sin", x, _sine_in)


def cos(x: Value) -> Value:
    return _circular("cos", x, lambda quadrant, *both: _sine_in(quadrant + 1, *both))


def tan(x: Value) -> Value:
    def ratio(quadrant: Value, sine: Value, cosine: Value) -> Value:
        is_even = (quadrant & 1).equals(0)
        return x.k.select(is_even, sine, -cosine) / x.k.select(is_even, cosine, sine)

    return _circular("tan", x, ratio)


def _asin_rest(z: Decimal) -> Decimal:
    """`(asin(x) / x - 1) / z`, where `z` is `x**2`."""
    return series(lambda n: z * (2 * n + 1) ** 2 / ((2 * n + 2) * (2 * n + 3))) / 6


def _small_arc(x: Value) -> tuple[Value, Value]:
    """Whether `|x| <= 1/2`, and `asin(|x|)` if so, or else `acos(|x|) / 2`."""
    k, size = x.k, abs(x)
    is_small = size <= 0.5
    square = k.select(is_small, x * x, k.fma(size, -0.5, 0.5))
    sine = k.select(is_small, size, sqrt(square))
    return is_small, k.fma(sine * square, fitted(square, _asin_rest, 0, 0.25, (4, 12)), sine)


def asin(x: Value) -> Value:
    is_small, arc = _small_arc(x)
    return copysign(x.k.select(is_small, arc, x.k.fma(arc, -2.0, math.pi / 2)), x)


def acos(x: Value) -> Value:
    k, (is_small, arc) = x.k, _small_arc(x)
    near_an_end = k.select(x < 0.0, k.fma(arc, -2.0, math.pi), arc + arc)
    return k.select(is_small, math.pi / 2 - copysign(arc, x), near_an_end)


def _atan_rest(z: Decimal) -> Decimal:
    """`(atan(x) / x - 1) / z`, where `z` is `x**2`, by Euler's series."""
    return (series(lambda n: 2 * n * z / ((2 * n + 1) * (1 + z))) / (1 + z) - 1) / z


def atan2(y: Value, x: Value) -> Value:
    k, rise, run = x.k, abs(y), abs(x)
    is_steep = rise > run
    slope = k.select(is_steep, run, rise) / k.select(is_steep, rise, run)
    square = slope * slope
    angle = k.fma(slope * square, fitted(square, _atan_rest, 0, 1, (8, 20)), slope)
    # The diagonal is exact, and holds the two slopes that are NaN: `0 / 0` and `inf / inf`.
    angle = k.select(rise.equals(run), k.select(run.equals(0.0), run, math.pi / 4), angle)
    angle = k.select(is_negative(x) ^ is_steep, -angle, angle)
    start = k.select(
        is_steep, math.pi / 2, k.select(is_negative(x), k.constant(x.type, math.pi), 0)
    )
    return copysign(start + angle, y)


def atan(x: Value) -> Value:
    return atan2(x, x.k.constant(x.type, 1.0))
