"""`erf` and `erfc`. GELU calls `erf` in float32, so that has two quick forms of its own."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal
from functools import cache, partial

from rushlight.codegen.elementary.exponentials import exp, precise_exp
from rushlight.codegen.elementary.floats import copysign, exact_product, format_of, sqrt
from rushlight.codegen.elementary.polynomials import PI, fit, fitted, horner, series
from rushlight.codegen.pointers import Pointer
from rushlight.codegen.values import F32, I32, I64, Value

# `erf` has one polynomial around each of 16 multiples of this; from the last on it is 1.
_SPACING = 17 / 64
# `erf(x) / sqrt(1 - erf(x)**2) / x - 1` in `x**2` up to 16, with the least relative error in `erf`.
_SLOPE = (
    *(0.128379207, 0.342219681, 0.0804803893, 0.0125895543, 1.46046747e-3),
    *(9.31840113e-5, 2.51694164e-5, -1.59924366e-6, 2.1913516e-7),
)
# `(x - _CENTRE) / (x + _CENTRE)` takes the positive numbers to an interval that suits `erfc`.
_CENTRE = 3
# By width: where `erfc` has become zero, and the degree that it needs up to there.
_TAILS = {32: (10.1, 9), 64: (27.3, 22)}
# Beyond this `erfc` has a continued fraction, of which so many levels give over 25 digits.
_FRACTION_FROM, _LEVELS = 3, 80


def _erf_over_x(z: Decimal) -> Decimal:
    """`z` is `x**2`."""
    return 2 / PI.sqrt() * series(lambda n: -z * (2 * n - 1) / (n * (2 * n + 1)))


def _erf_near(centre: Decimal, distance: Decimal) -> Decimal:
    return (centre + distance) * _erf_over_x((centre + distance) ** 2)


@cache
def _pieces() -> list[list[float]]:
    """For each power of the distance from a piece's centre, its coefficient in all 16 pieces."""
    reach = _SPACING / 2
    # The first is a multiple of `x`, so that tiny values keep their relative accuracy.
    pieces = [(0.0, *fit(lambda x: _erf_over_x(x * x), 0, reach, 4))]
    for n in range(1, 16):
        pieces.append(fit(partial(_erf_near, Decimal(n * _SPACING)), -reach, reach, 5))
    return [list(column) for column in zip(*pieces, strict=True)]


def _look_up(numbers: Sequence[float], index: Value) -> Value:
    """One of 16 numbers for each lane, chosen by the low four bits of `index`."""
    k, lanes = index.k, index.type.lanes
    if lanes == 16:
        table = k.vector(F32, numbers)
        return k.call("llvm.x86.avx512.permvar.sf.512", table.type, table, index)
    return (Pointer(k.table(F32, numbers), F32) + (index & 15).to(I64)).load(lanes)


def _erf_by_pieces(x: Value) -> Value:
    k, rounder = x.k, format_of(x).rounder
    size = k.smaller(15 * _SPACING, abs(x))
    piece = k.fma(size, 1 / _SPACING, rounder)
    distance = k.fma(piece - rounder, -_SPACING, size)
    coefficients = [_look_up(column, piece.bits_as(I32)) for column in _pieces()]
    return copysign(horner(distance, coefficients), x)


def _erf_by_slope(x: Value) -> Value:
    """`t / sqrt(1 + t**2)`, which levels off at 1 however roughly `t` grows."""
    k = x.k
    x = k.larger(-4.0, k.smaller(4.0, x))
    t = k.fma(x, horner(x * x, _SLOPE), x)
    return t / sqrt(k.fma(t, t, 1.0))


def _erfc_rest(t: Decimal) -> Decimal:
    """`erfc(x) * exp(x**2) * (1 + 2 * x) - 1`, which stays below 0.3."""
    x = _CENTRE * (1 + t) / (1 - t)
    if x < _FRACTION_FROM:
        return (1 - x * _erf_over_x(x * x)) * (x * x).exp() * (1 + 2 * x) - 1
    fraction = x
    for level in range(_LEVELS, 0, -1):
        fraction = x + level / (2 * fraction)
    return (1 + 2 * x) / (fraction * PI.sqrt()) - 1


def _tail(size: Value, gaussian: Value, ends: tuple[float, float], degree: int) -> Value:
    """`erfc(size)` between `ends`, from `exp(-size**2)`."""
    k, (low, high) = size.k, ((x - _CENTRE) / (x + _CENTRE) for x in ends)
    rest = horner((size - _CENTRE) / (size + _CENTRE), fit(_erfc_rest, low, high, degree))
    return k.fma(gaussian, rest, gaussian) / k.fma(size, 2.0, 1.0)


def _erf_below_one(x: Value) -> Value:
    return x * fitted(x * x, _erf_over_x, 0, 1, (6, 11))


def erf(x: Value) -> Value:
    k = x.k
    if x.type.bits == 32:
        # Only AVX-512 chooses among 16 numbers in one instruction.
        return _erf_by_pieces(x) if k.machine.has_masks else _erf_by_slope(x)
    size = k.smaller(6.0, abs(x))  # From there on it rounds to 1.
    large = 1.0 - _tail(size, exp(-(size * size)), (1, 6), 15)
    return copysign(k.select(size < 1.0, _erf_below_one(size), large), x)


def erfc(x: Value) -> Value:
    k, (vanished, degree) = x.k, _TAILS[x.type.bits]
    size = k.smaller(vanished, abs(x))
    tail = _tail(size, precise_exp(exact_product(size, -size)), (0.5, vanished), degree)
    return k.select(size < 0.5, 1.0 - _erf_below_one(x), k.select(x < 0.0, 2.0 - tail, tail))
