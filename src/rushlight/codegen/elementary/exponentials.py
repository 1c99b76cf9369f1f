"""`exp`, and the functions that are made of it."""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Decimal

from rushlight.codegen.elementary.floats import DoubleWord, copysign, exact_sum, format_of
from rushlight.codegen.elementary.polynomials import LN2, fitted, series
from rushlight.codegen.values import Value

# Just over `ln(2) / 2`, within which of a multiple of `ln(2)` any number lies.
_REACH = 0.347
# By width: `exp` is zero below the first of these, and half of it is infinite above the second.
_RANGES = {32: (-104.0, 90.0), 64: (-746.0, 711.0)}


def _exp_rest(r: Decimal) -> Decimal:
    """`(exp(r) - 1 - r) / r**2`."""
    return series(lambda n: r / (n + 2)) / 2


def _times_power_of_two(x: Value, n: Value, biased: Value) -> Value:
    """`x * 2**n` for whole `n`, rounded once even when the result is subnormal.

    The low bits of `biased` hold `n` plus twice the exponent's bias, to share between two factors.
    """
    k, form = x.k, format_of(x)
    if k.machine.has_masks and (x.type.bits, x.type.lanes) == (32, 16):
        return k.call("llvm.x86.avx512.mask.scalef.ps.512", x.type, x, n, x, "i16 -1", "i32 4")
    both = biased.bits_as(form.integer)
    half = both >> 1
    first, second = ((n << form.fraction_bits).bits_as(x.type) for n in (half, both - half))
    return x * first * second


def _exponential(x: Value, near_one: Callable[[Value, Value, float], Value]) -> Value:
    """`2**n * near_one(r, n, c)`, where `x - n * ln(2)` is small, and is `r + n * c`."""
    k, form, (lowest, highest) = x.k, format_of(x), _RANGES[x.type.bits]
    rounder, (ln2_high, ln2_low) = form.rounder + 2 * form.bias, form.for_exponents(LN2)
    # Underflowing is slow on some processors, and masked attention is full of `exp(-inf)`.
    vanishes = x < lowest
    x = k.select(vanishes, 0.0, k.smaller(highest, x))
    biased = k.fma(x, math.log2(math.e), rounder)
    n = biased - rounder
    factor = near_one(k.fma(n, -ln2_high, x), n, -ln2_low)
    return k.select(vanishes, 0.0, _times_power_of_two(factor, n, biased))


def exp(x: Value, times: float = 1.0) -> Value:
    """`times` is a power of two, which is applied before the result can overflow."""
    fma = x.k.fma

    def near_one(r: Value, n: Value, correction: float) -> Value:
        r = fma(n, correction, r)
        result = fma(fma(fitted(r, _exp_rest, -_REACH, _REACH, (4, 9)), r, 1.0), r, 1.0)
        return result if times == 1 else result * times

    return _exponential(x, near_one)


def precise_exp(x: DoubleWord) -> Value:
    """So little is lost before the last rounding that a result which is a float comes out exact."""
    k = x.high.k
    # The low word of an infinity is NaN.
    low = k.select(abs(x.low) < 0.5, x.low, 0.0)

    def near_one(r: Value, n: Value, correction: float) -> Value:
        r, lost = exact_sum(r, k.fma(n, correction, low))
        rest = k.fma(r * r, fitted(r, _exp_rest, -_REACH, _REACH, (5, 10)), lost)
        linear = exact_sum(1.0, r)
        return linear.high + (linear.low + rest)

    return _exponential(x.high, near_one)


def expm1(x: Value) -> Value:
    # From `ln(2)` on, subtracting 1 loses at most one bit.
    near_zero = x * x.k.fma(fitted(x, _exp_rest, -0.7, 0.7, (6, 12)), x, 1.0)
    return x.k.select(abs(x) < 0.7, near_zero, exp(x) - 1.0)


def sigmoid(x: Value) -> Value:
    small = exp(-abs(x))
    return x.k.select(x < 0.0, small, 1.0) / (small + 1.0)


def _sinh_rest(z: Decimal) -> Decimal:
    """`(sinh(x) / x - 1) / z`, where `z` is `x**2`."""
    return series(lambda n: z / ((2 * n + 2) * (2 * n + 3))) / 6


def sinh(x: Value) -> Value:
    k, size, square = x.k, abs(x), x * x
    small = k.fma(size * square, fitted(square, _sinh_rest, 0, 1, (3, 6)), size)
    half = exp(size, times=0.5)
    return copysign(k.select(size < 1.0, small, half - 0.25 / half), x)


def cosh(x: Value) -> Value:
    half = exp(abs(x), times=0.5)
    return half + 0.25 / half


def _tanh_rest(z: Decimal) -> Decimal:
    """`(tanh(x) / x - 1) / z`, where `z` is `x**2`."""
    sinh_over_x = 1 + z * _sinh_rest(z)
    return (sinh_over_x / (1 + z * sinh_over_x**2).sqrt() - 1) / z


def tanh(x: Value) -> Value:
    k, size, square = x.k, abs(x), x * x
    small = k.fma(size * square, fitted(square, _tanh_rest, 0, 0.625**2, (4, 10)), size)
    large = 1.0 - 2.0 / (exp(size + size) + 1.0)
    return copysign(k.select(size < 0.625, small, large), x)
