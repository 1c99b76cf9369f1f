"""Polynomials that stand for functions, derived in decimal arithmetic when they are first needed.

Each interpolates at Chebyshev points, which is within a small factor of the best fit.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from decimal import Context, Decimal, localcontext
from fractions import Fraction
from functools import cache

from rushlight.codegen.values import Value

# So many digits that a formula may cancel freely.
PRECISE = Context(prec=70)
PI = Decimal("3.141592653589793238462643383279502884197169399375105820974944592307816")
LN2 = PRECISE.ln(2)
# A series ends at a term that is this small beside its sum.
_NEGLIGIBLE = Decimal("1e-45")
# Points are rounded to this many places, so that no platform's cosine changes a coefficient.
_PLACES = 9

Function = Callable[[Decimal], Decimal]


def series(ratio: Callable[[int], Decimal]) -> Decimal:
    """The sum of terms from 1 on, of which number `n` is `ratio(n)` times the one before."""
    total, term, n = Decimal(1), Decimal(1), 0
    while abs(term) > _NEGLIGIBLE * abs(total):
        term *= ratio(n := n + 1)
        total += term
    return total


@cache
def fit(function: Function, low: float, high: float, degree: int) -> tuple[float, ...]:
    """The coefficients, lowest first, of a polynomial near `function` on an interval."""
    angles = (math.pi * (n + 0.5) / (degree + 1) for n in range(degree + 1))
    places = [low + (high - low) * (1 + round(math.cos(angle), _PLACES)) / 2 for angle in angles]
    with localcontext(PRECISE):
        points = [Decimal(place) for place in places]
        differences = [function(point) for point in points]
        for order in range(1, degree + 1):
            for n in range(degree, order - 1, -1):
                rise = differences[n] - differences[n - 1]
                differences[n] = rise / (points[n] - points[n - order])
        # Newton's form, multiplied out.
        result: list[Decimal] = []
        for point, difference in zip(points[::-1], differences[::-1], strict=True):
            result = [
                a - point * b
                for a, b in zip([difference, *result], [*result, Decimal(0)], strict=True)
            ]
    return tuple(map(float, result))


def horner(x: Value, coefficients: Sequence[Value | float]) -> Value:
    result = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        result = x.k.fma(result, x, coefficient)
    assert isinstance(result, Value)
    return result


def fitted(
    x: Value, function: Function, low: float, high: float, degrees: tuple[int, int]
) -> Value:
    """`function(x)` on an interval. `degrees` are those that float32 and float64 need."""
    return horner(x, fit(function, low, high, degrees[x.type.bits == 64]))


def in_parts(number: Decimal | Fraction, *widths: int) -> list[float]:
    """Floats of so many bits, each with the sign of `number`, whose sum is nearly `number`."""
    rest, parts = Fraction(number), []
    for width in widths:
        unit = Fraction(2) ** (math.frexp(rest)[1] - width)
        parts.append(part := int(rest / unit) * unit)
        rest -= part
    return list(map(float, parts))
