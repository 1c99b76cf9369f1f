"""`hypot` and `fmod`, which need no polynomial."""

from __future__ import annotations

import math

from rushlight.codegen.elementary.floats import copysign, format_of, libm, sqrt
from rushlight.codegen.values import Value


def hypot(a: Value, b: Value) -> Value:
    k, bias = a.k, format_of(a).bias
    a, b = abs(a), abs(b)
    # Sides beyond `limit`, or below its reciprocal, are scaled so that their squares are normal.
    limit, factor = 2.0 ** int(0.4 * bias), 2.0 ** int(0.71 * bias)
    longer = k.larger(a, b)

    def scaling(if_long: float) -> Value:
        if_short = k.select(longer < 1 / limit, k.constant(a.type, 1 / if_long), 1.0)
        return k.select(longer > limit, if_long, if_short)

    scale = scaling(1 / factor)
    x, y = a * scale, b * scale
    length = sqrt(x * x + y * y) * scaling(factor)
    return k.select(a.equals(math.inf) | b.equals(math.inf), math.inf, length)


def fmod(a: Value, b: Value) -> Value:
    """Exact, because a multiply-add gives exactly what a rounded quotient leaves over.

    One turn is enough unless the quotient has more bits than a float.
    """
    k = a.k
    if not k.machine.has_fma:
        return libm("fmod", a, b)
    size, remaining, leap = abs(b), k.variable(abs(a)), 2.0 ** int(0.8 * format_of(a).bias)
    with k.repeat() as leave_if:
        rest, divisor = remaining.get(), size
        # A multiple of the divisor leaves the same remainder. Two leaps keep any quotient finite.
        for _ in range(2):
            divisor = k.select(abs(rest) > divisor * leap, divisor * leap, divisor)
        reduced = k.fma(k.intrinsic("trunc", rest / divisor), -divisor, rest)
        remaining.set(rest := k.select(abs(rest) < size, rest, reduced))
        leave_if(~k.any(abs(rest) >= size))
    rest = remaining.get()
    return copysign(k.select(rest < 0.0, rest + size, rest), a)
