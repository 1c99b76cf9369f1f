"""What the functions share: the two formats, arithmetic at twice their precision, and libm."""

from __future__ import annotations

from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from rushlight.codegen.elementary.polynomials import in_parts
from rushlight.codegen.pointers import Pointer
from rushlight.codegen.values import F64, U32, U64, Value, ValueType


class Format(NamedTuple):
    integer: ValueType
    fraction_bits: int
    exponent_bits: int

    @property
    def precision(self) -> int:
        return self.fraction_bits + 1

    @property
    def bias(self) -> int:
        return (1 << self.exponent_bits - 1) - 1

    @property
    def rounder(self) -> float:
        """Adding this rounds a small float to an integer, which is then in the sum's low bits."""
        return 1.5 * (1 << self.fraction_bits)

    def for_exponents(self, number: Decimal | Fraction) -> list[float]:
        """`number` in two parts, the first so short that its product with an exponent is exact."""
        return in_parts(number, self.precision - self.exponent_bits, self.precision)


_FORMATS = {32: Format(U32, 23, 8), 64: Format(U64, 52, 11)}


def format_of(x: Value) -> Format:
    return _FORMATS[x.type.bits]


def sqrt(x: Value) -> Value:
    return x.k.intrinsic("sqrt", x)


def copysign(size: Value, sign: Value) -> Value:
    return size.k.intrinsic("copysign", size, sign)


def is_negative(x: Value) -> Value:
    """Whether the sign bit is set, as it is in -0."""
    return x.bits_as(ValueType("signed", x.type.bits)) < 0


class DoubleWord(NamedTuple):
    """The number `high + low`, where `low` is about as small as the rounding of `high`."""

    high: Value
    low: Value

    @classmethod
    def constant(cls, number: Decimal | Fraction, like: Value) -> DoubleWord:
        parts = in_parts(number, *[format_of(like).precision] * 2)
        return cls(*(like.k.constant(like.type, part) for part in parts))

    def times(self, other: DoubleWord | Value) -> DoubleWord:
        fma, factor = self.high.k.fma, other if isinstance(other, Value) else other.high
        high, low = exact_product(self.high, factor)
        low = fma(self.low, factor, low)
        return DoubleWord(high, low if isinstance(other, Value) else fma(self.high, other.low, low))

    def plus(self, smaller: DoubleWord) -> DoubleWord:
        high, low = exact_sum(self.high, smaller.high)
        return DoubleWord(high, low + (self.low + smaller.low))


def exact_sum(larger: Value | float, smaller: Value) -> DoubleWord:
    high = smaller + larger
    return DoubleWord(high, (larger - high) + smaller)


def exact_product(a: Value, b: Value) -> DoubleWord:
    high = a * b
    if a.k.machine.has_fma:
        return DoubleWord(high, a.k.fma(a, b, -high))
    (a1, a2), (b1, b2) = _halves(a), _halves(b)
    return DoubleWord(high, a1 * b1 - high + a1 * b2 + a2 * b1 + a2 * b2)


def _halves(x: Value) -> tuple[Value, Value]:
    form = format_of(x)
    leading = (x.bits_as(form.integer) & -1 << (form.precision + 1) // 2).bits_as(x.type)
    return leading, x - leading


def libm(name: str, *operands: Value) -> Value:
    """A function of the C library, in double precision, one lane at a time."""
    k = operands[0].k
    wide = [x.to(F64) for x in k.alike(*operands)]
    if (lanes := wide[0].type.lanes) == 1:
        return k.call(name, F64, *wide).to(operands[0].type)
    slots = [Pointer.on_stack(k, F64, lanes) for _ in wide]
    for slot, x in zip(slots, wide, strict=True):
        slot.store(x)
    with k.loop(lanes) as lane:
        slots[0][lane] = k.call(name, F64, *(slot[lane] for slot in slots))
    return slots[0].load(lanes).to(operands[0].type)
