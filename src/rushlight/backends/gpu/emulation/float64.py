"""IEEE 754 float64 in integer arithmetic, for a device that has none, as Metal has not.

A result that is inexact on its way has its lowest bit set, the *sticky* bit, so that it is rounded
only once.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from rushlight.backends.gpu.emulation.builder import builder_of
from rushlight.backends.gpu.emulation.int64 import product_high
from rushlight.codegen.values import F64, I32, I64, U64, Value, ValueType

# For each width, the bits of the fraction and the bias of the exponent.
_FORMATS = {32: (23, 127), 64: (52, 1023)}
# Quotients and roots get this many bits, which leaves at least two to round by.
_DIGITS = 56


def _bits(x: Value) -> Value:
    return x.bits_as(ValueType("unsigned", x.type.bits)).to(U64)


def _is_finite(x: Value) -> Value:
    return _bits(abs(x)) < _bits(x.k.constant(x.type, math.inf))


def _is_zero(x: Value) -> Value:
    return _bits(abs(x)).equals(0)


def _sticky_shift(x: Value, count: Value) -> Value:
    n = x.k.smaller(count, 63).to(U64)
    return x >> n | (x >> n << n).differs(x).to(U64)


class Parts(NamedTuple):
    """The number `significand * 2**exponent`, as a uint64 and an int32, and its sign."""

    is_negative: Value
    significand: Value
    exponent: Value

    @classmethod
    def of(cls, x: Value) -> Parts:
        (digits, bias), size = _FORMATS[x.type.bits], _bits(abs(x))
        field = x.k.larger((size >> digits).to(I32), 1)
        significand = size - ((field - 1).to(U64) << digits)
        return cls(size.differs(_bits(x)), significand, field - (bias + digits))

    def normalized(self, spare: int = 0) -> Parts:
        """With `spare` zeros above the highest bit."""
        shift = builder_of(self.exponent).leading_zeros(self.significand | 1) - spare
        return Parts(self.is_negative, self.significand << shift.to(U64), self.exponent - shift)

    def rounded(self, type: ValueType = F64) -> Value:
        return builder_of(self.exponent).routine(_rounded, *self, type)


def _rounded(is_negative: Value, significand: Value, exponent: Value, type: ValueType) -> Value:
    k, (digits, bias) = exponent.k, _FORMATS[type.bits]
    _, significand, exponent = Parts(is_negative, significand, exponent).normalized()
    field = exponent + (63 + bias)
    kept = _sticky_shift(significand, k.larger(1 - field, 0) + (61 - digits))
    # To even. The leading bit is added to the exponent's field, as is any carry from rounding.
    size = ((k.larger(field, 1) - 1).to(U64) << digits) + (kept + 1 + (kept >> 2 & 1) >> 2)
    size = k.select(
        significand.equals(0), 0, k.select(field > 2 * bias, 2 * bias + 1 << digits, size)
    )
    bits = size | is_negative.to(U64) << type.bits - 1
    return bits.to(ValueType("unsigned", type.bits)).bits_as(type)


def _unless(result: Value, is_nan: Value, is_infinite: Value) -> Value:
    k = result.k
    infinity = k.intrinsic("copysign", math.inf, result)
    return k.select(is_nan, math.nan, k.select(is_infinite, infinity, result))


def _add(a: Value, b: Value) -> Value:
    k, is_swapped = a.k, _bits(abs(a)) < _bits(abs(b))
    a, b = k.select(is_swapped, b, a), k.select(is_swapped, a, b)
    x, y = Parts.of(a), Parts.of(b)
    smaller = _sticky_shift(y.significand << 9, x.exponent - y.exponent)
    total = (x.significand << 9) + k.select(x.is_negative ^ y.is_negative, -smaller, smaller)
    is_negative = x.is_negative & (y.is_negative | total.differs(0))
    special = k.select(_bits(a).equals(_bits(-b)), math.nan, a)
    return k.select(_is_finite(a), Parts(is_negative, total, x.exponent - 9).rounded(), special)


def _multiply(a: Value, b: Value) -> Value:
    (s, x, m), (t, y, n) = (Parts.of(factor).normalized() for factor in (a, b))
    product = Parts(s ^ t, product_high(x, y) | (x * y).differs(0).to(U64), m + n + 64).rounded()
    is_infinite = ~(_is_finite(a) & _is_finite(b))
    is_nan = a.is_nan() | b.is_nan() | is_infinite & (_is_zero(a) | _is_zero(b))
    return _unless(product, is_nan, is_infinite)


def _divide(a: Value, b: Value) -> Value:
    k, ((s, x, m), (t, y, n)) = a.k, (Parts.of(z).normalized(1) for z in (a, b))
    rest, digits = k.variable(x), k.variable(k.constant(U64, 0))
    with k.loop(k.constant(I32, _DIGITS)):
        fits = rest.get() >= y
        rest.set(k.select(fits, rest.get() - y, rest.get()) << 1)
        digits.set(digits.get() << 1 | fits.to(U64))
    size = k.select(_is_finite(b), digits.get() | rest.get().differs(0).to(U64), 0)
    is_nan = a.is_nan() | b.is_nan() | _is_zero(a) & _is_zero(b) | ~(_is_finite(a) | _is_finite(b))
    quotient = Parts(s ^ t, size, m - n - (_DIGITS - 1)).rounded()
    return _unless(quotient, is_nan, _is_zero(b) | ~_is_finite(a))


def _sqrt(a: Value) -> Value:
    """Digit by digit, each of which brings down two bits of the significand."""
    k, (is_negative, x, exponent) = a.k, Parts.of(a).normalized()
    is_odd = exponent & 1
    waiting = k.variable(x >> is_odd.to(U64))
    rest, root = (k.variable(k.constant(U64, 0)) for _ in range(2))
    with k.loop(k.constant(I32, _DIGITS)):
        more, trial = rest.get() << 2 | waiting.get() >> 62, root.get() << 2 | 1
        waiting.set(waiting.get() << 2)
        rest.set(k.select(more >= trial, more - trial, more))
        root.set(root.get() << 1 | (more >= trial).to(U64))
    size = root.get() | rest.get().differs(0).to(U64)
    result = Parts(is_negative, size, (exponent + is_odd >> 1) + (32 - _DIGITS)).rounded()
    return _unless(result, a.is_nan() | is_negative & ~_is_zero(a), ~_is_finite(a))


def converted(x: Value, type: ValueType) -> Value:
    """From or to a float of either width. A float must be in the range of an integer `type`."""
    k = x.k
    if x.type.kind != "float":
        is_negative, wide = (x.to(I64) < 0) & int(x.type.kind == "signed"), x.to(U64)
        return Parts(is_negative, k.select(is_negative, -wide, wide), k.constant(I32, 0)).rounded(
            type
        )
    is_negative, significand, exponent = parts = Parts.of(x)
    if type.kind == "float":
        return _unless(parts.rounded(type), x.is_nan(), ~_is_finite(x))
    up, down = (k.smaller(k.larger(n, 0), 63).to(U64) for n in (exponent, -exponent))
    size = significand << up >> down
    return k.select(is_negative, -size, size).to(type)


def _compare(relation: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    def key(x: Value) -> Value:
        size = abs(x).bits_as(I64)
        return x.k.select(x.bits_as(I64) < 0, -size, size)

    return lambda a, b: relation(key(a), key(b)) & ~(a.is_nan() | b.is_nan())


def _whole(x: Value, adjust: Callable[[Value], Value]) -> Value:
    """`adjust(nearest)` with the sign of `x`. From `2**52` on, every float is whole."""
    copysign, size = x.k.intrinsic, abs(x)
    nearest = x.k.select(size < 2.0**52, size + 2.0**52 - 2.0**52, size)
    return copysign("copysign", adjust(copysign("copysign", nearest, x)), x)


OPERATIONS: dict[str, Callable[..., Value]] = {
    "fadd": _add,
    "fsub": lambda a, b: a + -b,
    "fmul": _multiply,
    "fdiv": _divide,
    "fma": lambda a, b, c: a * b + c,
    "sqrt": _sqrt,
    "oeq": _compare(Value.equals),
    "olt": _compare(Value.__lt__),
    "ole": _compare(Value.__le__),
    "ogt": lambda a, b: b < a,
    "oge": lambda a, b: b <= a,
    "rint": lambda x: _whole(x, lambda n: n),
    "floor": lambda x: _whole(x, lambda n: x.k.select(n > x, n - 1, n)),
    "ceil": lambda x: -x.k.intrinsic("floor", -x),
    "trunc": lambda x: x.k.intrinsic("copysign", x.k.intrinsic("floor", abs(x)), x),
}
