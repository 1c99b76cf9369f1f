"""float32 elementary functions as inline vector polynomials, and the way to libm for the rest.

Each polynomial interpolates its function at Chebyshev points, which is within a small factor of
the best fit. A scalar and a vector give the same bits.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from rushlight.codegen.pointers import Pointer
from rushlight.codegen.values import F32, F64, I32, I64, Value

# Adding this rounds a small float to an integer, which is then in the sum's low bits.
_ROUNDER = 1.5 * 2**23
# ln 2 in two parts; the first has few enough bits that its small multiples are exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH
# `exp` is zero below the first of these and infinite above the second.
_EXP_RANGE = -104.0, 89.0
# pi/2 in two float64 parts, and the size up to which they reduce an angle accurately.
_HALF_PI_HIGH, _HALF_PI_LOW, _LARGE_ANGLE = 1.5707963267341256, 6.077100506506192e-11, 2.0**20
# `erf` has one polynomial around each of 16 multiples of this; from the last on it is 1.
_ERF_SPACING = 17 / 64
# `erf(x) / sqrt(1 - erf(x)**2) / x - 1` in `x**2` up to 16, with the least relative error in `erf`.
_ERF_SLOPE = (
    *(0.128379207, 0.342219681, 0.0804803893, 0.0125895543, 1.46046747e-3),
    *(9.31840113e-5, 2.51694164e-5, -1.59924366e-6, 2.1913516e-7),
)


def libm(name: str, *operands: Value) -> Value:
    """A function of the C library, in double precision, one lane at a time."""
    k = operands[0].k
    wide = [x.to(F64) for x in k.alike(*operands)]
    lanes = wide[0].type.lanes
    slots = [Pointer.on_stack(k, F64, lanes) for _ in wide]
    for slot, x in zip(slots, wide, strict=True):
        slot.store(x)
    with k.loop(lanes) as lane:
        slots[0][lane] = k.call(name, F64, *(slot[lane] for slot in slots))
    return slots[0].load(lanes).to(operands[0].type)


def _fit(function: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    """The coefficients, lowest first, of a polynomial near `function` on an interval."""
    from numpy.polynomial import Chebyshev, Polynomial

    series = Chebyshev.interpolate(np.vectorize(function), degree, [low, high])
    return [float(c) for c in series.convert(kind=Polynomial).coef]


def _horner(x: Value, coefficients: Sequence[Value | float]) -> Value:
    result = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        result = x.k.fma(result, x, coefficient)
    assert isinstance(result, Value)
    return result


@cache
def _expm1_series(reach: float = 0.347, degree: int = 4) -> list[float]:
    """`(exp(r) - 1 - r) / r**2` for `|r| <= reach`, which by default is `ln(2) / 2`."""

    def series(r: float) -> float:
        return sum(r**n / math.factorial(n + 2) for n in range(16))

    return _fit(series, -reach, reach, degree)


def _times_power_of_two(x: Value, n: Value, biased: Value) -> Value:
    """`x * 2**n` for whole `n`, rounded once even when the result is subnormal.

    The low bits of `biased` hold `n` plus twice the exponent's bias, to share between two factors.
    """
    k = x.k
    if k.machine.has_masks and x.type.lanes == 16:
        return k.call("llvm.x86.avx512.mask.scalef.ps.512", x.type, x, n, x, "i16 -1", "i32 4")
    both = biased.bits_as(I32)
    first = both >> 1
    return x * (first << 23).bits_as(F32) * (both - first << 23).bits_as(F32)


def exp(x: Value) -> Value:
    k, rounder = x.k, _ROUNDER + 2 * 127
    # Underflowing is slow on some processors, and masked attention is full of `exp(-inf)`.
    vanishes = x < _EXP_RANGE[0]
    x = k.select(vanishes, 0.0, k.smaller(_EXP_RANGE[1], x))
    biased = k.fma(x, math.log2(math.e), rounder)
    n = biased - rounder
    r = k.fma(n, -_LN2_LOW, k.fma(n, -_LN2_HIGH, x))
    power = _times_power_of_two(_horner(r, [1.0, 1.0, *_expm1_series()]), n, biased)
    return k.select(vanishes, 0.0, power)


def expm1(x: Value) -> Value:
    # From `ln(2)` on, subtracting 1 loses at most one bit.
    near_zero = x * _horner(x, [1.0, *_expm1_series(0.7, 6)])
    return x.k.select(abs(x) < 0.7, near_zero, exp(x) - 1.0)


def sigmoid(x: Value) -> Value:
    small = exp(-abs(x)) if x.type.bits == 32 else libm("exp", -abs(x))
    return x.k.select(x < 0.0, small, 1.0) / (small + 1.0)


@cache
def _log1p_series() -> list[float]:
    """`(log(1 + f) - f) / f**2` for `1 + f` between `sqrt(1/2)` and `sqrt(2)`."""
    return _fit(lambda f: -sum((-f) ** n / (n + 2) for n in range(60)), -0.293, 0.415, 8)


def _logarithm(x: Value, combine: Callable[[Value, Value, Value], Value]) -> Value:
    """`combine(n, f, rest)`, where `x = 2**n * (1 + f)` and `log(1 + f) = f + f**2 * rest`."""
    k = x.k
    is_subnormal = x < 2.0**-126
    bits = k.select(is_subnormal, x * 2.0**23, x).bits_as(I32)
    # Split into a power of two and a factor between sqrt(1/2) and sqrt(2).
    exponent = (bits - int(np.float32(math.sqrt(0.5)).view(np.int32))) >> 23
    f = (bits - (exponent << 23)).bits_as(F32) - 1.0
    n = k.select(is_subnormal, exponent - 23, exponent).to(F32)
    special = k.select(x.equals(0.0), -math.inf, k.select(x < 0.0, math.nan, x))
    return k.select((x > 0.0) & (x < math.inf), combine(n, f, _horner(f, _log1p_series())), special)


def log(x: Value) -> Value:
    fma = x.k.fma
    return _logarithm(x, lambda n, f, rest: fma(n, _LN2_HIGH, f + fma(f * f, rest, n * _LN2_LOW)))


def _in_base(base: int, x: Value) -> Value:
    """Combined in float64, so that a power of the base gives a whole number."""

    def combine(n: Value, f: Value, rest: Value) -> Value:
        natural = n.to(F64) * math.log(2) + (f.to(F64) + (f * f * rest).to(F64))
        return (natural * (1 / math.log(base))).to(F32)

    return _logarithm(x, combine)


def log2(x: Value) -> Value:
    return _in_base(2, x)


def log10(x: Value) -> Value:
    return _in_base(10, x)


def log1p(x: Value) -> Value:
    k, rounded = x.k, x + 1.0
    lost = k.select((rounded > 0.0) & (rounded < 2.0**24), (x - (rounded - 1.0)) / rounded, 0.0)
    return k.select(rounded.equals(1.0), x, log(rounded) + lost)


@cache
def _tanh_series() -> list[float]:
    """`(tanh(x) / x - 1) / x**2` in `x**2`, for `|x| < 0.625`."""
    return _fit(lambda z: (math.tanh(z**0.5) / z**0.5 - 1) / z, 0, 0.625**2, 4)


def tanh(x: Value) -> Value:
    k, size, square = x.k, abs(x), x * x
    small = k.fma(size * square, _horner(square, _tanh_series()), size)
    large = 1.0 - 2.0 / (exp(size + size) + 1.0)
    return k.intrinsic("copysign", k.select(size < 0.625, small, large), x)


@cache
def _erf_pieces() -> list[list[float]]:
    """For each power of the distance from a piece's centre, its coefficient in all 16 pieces."""
    reach = _ERF_SPACING / 2
    # The first is a multiple of `x`, so that tiny values keep their relative accuracy.
    pieces = [[0.0, *_fit(lambda t: math.erf(t) / t, 0, reach, 4)]]
    for n in range(1, 16):
        centre = n * _ERF_SPACING
        pieces.append(_fit(lambda t: math.erf(centre + t), -reach, reach, 5))  # noqa: B023
    return [list(column) for column in zip(*pieces, strict=True)]


def _look_up(numbers: Sequence[float], index: Value) -> Value:
    """One of 16 numbers for each lane, chosen by the low four bits of `index`."""
    k, lanes = index.k, index.type.lanes
    if lanes == 16:
        table = k.vector(F32, numbers)
        return k.call("llvm.x86.avx512.permvar.sf.512", table.type, table, index)
    return (Pointer(k.table(F32, numbers), F32) + (index & 15).to(I64)).load(lanes)


def _erf_by_pieces(x: Value) -> Value:
    k = x.k
    size = k.smaller(15 * _ERF_SPACING, abs(x))
    piece = k.fma(size, 1 / _ERF_SPACING, _ROUNDER)
    distance = k.fma(piece - _ROUNDER, -_ERF_SPACING, size)
    coefficients = [_look_up(column, piece.bits_as(I32)) for column in _erf_pieces()]
    return k.intrinsic("copysign", _horner(distance, coefficients), x)


def _erf_by_slope(x: Value) -> Value:
    """`t / sqrt(1 + t**2)`, which levels off at 1 however roughly `t` grows."""
    k = x.k
    x = k.larger(-4.0, k.smaller(4.0, x))
    t = k.fma(x, _horner(x * x, _ERF_SLOPE), x)
    return t / k.intrinsic("sqrt", k.fma(t, t, 1.0))


def erf(x: Value) -> Value:
    # Only AVX-512 chooses among 16 numbers in one instruction.
    return _erf_by_pieces(x) if x.k.machine.has_masks else _erf_by_slope(x)


@cache
def _circular_series() -> tuple[list[float], list[float]]:
    """`(sin(r) / r - 1) / r**2` and `(cos(r) - 1) / r**2` in `r**2`, for `|r| <= pi / 4`."""

    def series(first: int) -> Callable[[float], float]:
        return lambda z: -sum((-z) ** n / math.factorial(2 * n + first) for n in range(12))

    return _fit(series(3), 0, 0.62, 2), _fit(series(2), 0, 0.62, 3)


def _circular(name: str, x: Value, quarter_turns: int) -> Value:
    k, wide = x.k, x.to(F64)
    rounder = 1.5 * 2**52
    shifted = wide * (2 / math.pi) + rounder
    n = shifted - rounder
    r = (wide - n * _HALF_PI_HIGH - n * _HALF_PI_LOW).to(F32)
    square, (sines, cosines) = r * r, _circular_series()
    sine = k.intrinsic("copysign", k.fma(r * square, _horner(square, sines), r), r)
    quadrant = shifted.bits_as(I64).to(I32) + quarter_turns
    size = k.select((quadrant & 1).equals(0), sine, _horner(square, [1.0, *cosines]))
    result = k.variable(k.select((quadrant & 2).equals(0), size, -size))
    is_large = abs(x) > _LARGE_ANGLE
    with k.when(k.any(is_large)):
        result.set(k.select(is_large, libm(name, x), result.get()))
    return result.get()


def sin(x: Value) -> Value:
    return _circular("sin", x, 0)


def cos(x: Value) -> Value:
    return _circular("cos", x, 1)


INLINE = {f.__name__: f for f in (exp, expm1, log, log1p, log2, log10, tanh, erf, sin, cos)}
