"""Logarithms, and what is made of them: powers and the inverse hyperbolic functions."""

from __future__ import annotations

import math
from decimal import Decimal
from fractions import Fraction

from rushlight.codegen.elementary.exponentials import precise_exp
from rushlight.codegen.elementary.floats import (
    DoubleWord,
    copysign,
    exact_product,
    exact_sum,
    format_of,
    sqrt,
)
from rushlight.codegen.elementary.polynomials import LN2, PRECISE, fit, fitted, horner, series
from rushlight.codegen.values import Value

# Just over the largest `s**2`, where `s = f / (2 + f)` and `log(1 + f) = 2 * atanh(s)`.
_LARGEST_SQUARE = 0.0295
# From here on `sqrt(x**2 + 1)` and `sqrt(x**2 - 1)` both round to `x`.
_LARGE = 2.0**28


def _split(x: Value) -> tuple[Value, Value]:
    """`n` and `f` for a positive `x = 2**n * (1 + f)`, with `1 + f` from sqrt(1/2) to sqrt(2)."""
    k, form = x.k, format_of(x)
    unit = 1 << form.fraction_bits
    is_subnormal = x < 2.0 ** (1 - form.bias)
    bits = k.select(is_subnormal, x * float(unit), x).bits_as(form.integer)
    # Adding this carries into the exponent just if the significand is over sqrt(2).
    carry = int((2 - math.sqrt(2)) * unit)
    moved = bits + carry
    f = ((moved & unit - 1) + (form.bias * unit - carry)).bits_as(x.type) - 1.0
    # The exponent becomes the low bits of a float, as AVX2 cannot convert 64-bit integers.
    exponent = moved >> form.fraction_bits | (form.bias + form.fraction_bits) * unit
    n = exponent.bits_as(x.type) - float(unit + form.bias)
    return k.select(is_subnormal, n - form.fraction_bits, n), f


def _or_special(x: Value, logarithm: Value) -> Value:
    k = x.k
    special = k.select(x.equals(0.0), -math.inf, k.select(x < 0.0, math.nan, x))
    return k.select((x > 0.0) & (x < math.inf), logarithm, special)


def _log1p_rest(f: Decimal) -> Decimal:
    """`(log(1 + f) - f) / f**2`."""
    return -series(lambda n: -f * (n + 1) / (n + 2)) / 2


def _from_cube(z: Decimal) -> Decimal:
    """`(2 * atanh(s) - 2 * s) / s**3`, where `z` is `s**2`."""
    return series(lambda n: z * (2 * n + 1) / (2 * n + 3)) * 2 / 3


def _from_fifth_power(z: Decimal) -> Decimal:
    return (_from_cube(z) - Decimal(2) / 3) / z


def _curvature(f: Value) -> tuple[Value, Value]:
    """Two factors of `log(1 + f) - f`."""
    if f.type.bits == 32:
        return f * f, horner(f, fit(_log1p_rest, -0.293, 0.415, 8))
    # A division costs less than the 14 more terms that a polynomial in `f` would need.
    s = f / (f + 2.0)
    square = s * s
    return s, f.k.fma(square, horner(square, fit(_from_cube, 0, _LARGEST_SQUARE, 6)), -f)


def log(x: Value) -> Value:
    fma, (n, f), (high, low) = x.k.fma, _split(x), format_of(x).for_exponents(LN2)
    return _or_special(x, fma(n, high, f + fma(*_curvature(f), n * low)))


def _in_base(base: int, x: Value) -> Value:
    """The largest term is exact and comes last, so a power of the base gives a whole number."""
    fma, (n, f), per_e = x.k.fma, _split(x), 1 / Fraction(PRECISE.ln(base))
    (high, low), (a, b) = format_of(x).for_exponents(Fraction(LN2) * per_e), _curvature(f)
    small = fma(a * b, float(per_e), n * low)
    return _or_special(x, fma(n, high, fma(f, float(per_e), small)))


def log2(x: Value) -> Value:
    return _in_base(2, x)


def log10(x: Value) -> Value:
    return _in_base(10, x)


def log1p(x: Value) -> Value:
    k, rounded = x.k, x + 1.0
    feels_one = (rounded > 0.0) & (rounded < 2.0 ** format_of(x).precision)
    lost = k.select(feels_one, (x - (rounded - 1.0)) / rounded, 0.0)
    return k.select(rounded.equals(1.0), x, log(rounded) + lost)


def _precise_log(x: Value) -> DoubleWord:
    """For a positive, finite `x`. `power` needs as many more bits as an exponent has."""
    k, (n, f), (ln2_high, ln2_low) = x.k, _split(x), format_of(x).for_exponents(LN2)
    divisor = exact_sum(2.0, f)
    reciprocal = 1.0 / divisor.high
    estimate = f * reciprocal
    product = divisor.times(estimate)
    s = DoubleWord(estimate, (f - product.high - product.low) * reciprocal)

    square = exact_product(s.high, s.high)
    square = DoubleWord(square.high, k.fma(s.high + s.high, s.low, square.low))
    two_thirds = DoubleWord.constant(Fraction(2, 3), x)
    higher = fitted(square.high, _from_fifth_power, 0, _LARGEST_SQUARE, (2, 7))
    odd = exact_sum(two_thirds.high, k.fma(square.high, higher, two_thirds.low))
    near_one = DoubleWord(s.high + s.high, s.low + s.low).plus(square.times(s).times(odd))
    return exact_sum(*DoubleWord(n * ln2_high, n * ln2_low).plus(near_one))


def power(x: Value, p: Value) -> Value:
    """With the special cases of C's `pow`."""
    k, size = x.k, abs(x)
    high, low = _precise_log(size)
    result = precise_exp(DoubleWord(_or_special(size, high), low).times(p))
    is_one = p.equals(0.0) | x.equals(1.0) | (size.equals(1.0) & abs(p).equals(math.inf))
    result = k.select(is_one, 1.0, result)
    is_whole = _is_whole(p)
    result = k.select(is_whole & ~_is_whole(p * 0.5), copysign(result, x), result)
    return k.select((x < 0.0) & (x > -math.inf) & ~is_whole, math.nan, result)


def _is_whole(x: Value) -> Value:
    size, limit = abs(x), 2.0 ** format_of(x).fraction_bits
    return (size >= limit) | (size + limit - limit).equals(size)


def _log_of_sum(x: Value, sum_less_one: Value) -> Value:
    """`log(x + root)`, for a root that is `x` itself when that is large."""
    is_large = x > _LARGE
    result = log1p(x.k.select(is_large, x - 1.0, sum_less_one))
    return x.k.select(is_large, result + math.log(2), result)


def asinh(x: Value) -> Value:
    size, square = abs(x), x * x
    return copysign(_log_of_sum(size, size + square / (sqrt(square + 1.0) + 1.0)), x)


def acosh(x: Value) -> Value:
    k, excess = x.k, x - 1.0
    root = sqrt(k.fma(excess, excess, excess + excess))
    return k.select(x < 1.0, math.nan, _log_of_sum(x, excess + root))


def atanh(x: Value) -> Value:
    size = abs(x)
    return copysign(log1p((size + size) / (1.0 - size)) * 0.5, x)
