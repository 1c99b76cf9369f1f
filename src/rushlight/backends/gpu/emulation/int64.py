"""64-bit integer arithmetic on pairs of 32-bit words, for a device that has none of its own."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

from rushlight.backends.gpu.emulation.builder import builder_of
from rushlight.codegen.values import I32, I64, U32, U64, Value

Binary = Callable[[Value, Value], Value]


def _by_words(function: Callable[..., tuple[Value, Value]]) -> Binary:
    """`function` takes the low and the high word of each operand, and gives those of the result."""
    return lambda a, b: builder_of(a).joined(*function(*_words(a, b)))


def _words(*operands: Value) -> list[Value]:
    return [word for x in operands for word in builder_of(x).halves(x)]


def product_high(a: Value, b: Value) -> Value:
    """The upper half of the full product of two unsigned integers."""
    half = a.type.bits // 2
    (a0, a1), (b0, b1) = ((x & (1 << half) - 1, x >> half) for x in (a, b))
    first = a1 * b0 + (a0 * b0 >> half)
    second = a0 * b1 + (first & (1 << half) - 1)
    return a1 * b1 + (first >> half) + (second >> half)


def _shift_left(low: Value, high: Value, count: Value, _: Value) -> tuple[Value, Value]:
    k, n = low.k, count & 31
    upper = high << n | low >> 1 >> 31 - n
    return k.select(count < 32, low << n, 0), k.select(count < 32, upper, low << n)


def _shift_right(x: Value, amount: Value, *, is_signed: bool) -> Value:
    k, (low, high, count, _) = builder_of(x), _words(x, amount)
    n, top = count & 31, high.to(I32 if is_signed else U32)
    lower = k.select(count < 32, low >> n | high << 1 << 31 - n, top >> n)
    return k.joined(lower, k.select(count < 32, top >> n, top >> 31 >> 1))


def _less(a: Value, b: Value, *, is_signed: bool) -> Value:
    a0, a1, b0, b1 = _words(a, b)
    return a.k.select(a1.equals(b1), a0 < b0, a1.to(I32) < b1.to(I32) if is_signed else a1 < b1)


def _equal(a: Value, b: Value) -> Value:
    a0, a1, b0, b1 = _words(a, b)
    return a0.equals(b0) & a1.equals(b1)


def _quotient(a: Value, b: Value) -> Value:
    """Unsigned. Unless both fit a word, it takes a turn for each bit of the quotient."""
    k, a, b = builder_of(a), a.to(U64), b.to(U64)
    is_small = ((a | b) >> 32).equals(0)
    quotient = k.variable(k.select(is_small, (a.to(U32) // b.to(U32)).to(U64), 0))
    rest, excess = k.variable(a), k.leading_zeros(b) - k.leading_zeros(a)
    with k.loop(k.select(is_small, 0, excess + 1)) as turn:
        multiple = b << (excess - turn).to(U64)
        fits = rest.get() >= multiple
        rest.set(k.select(fits, rest.get() - multiple, rest.get()))
        quotient.set(quotient.get() << 1 | fits.to(U64))
    return quotient.get()


def _signed_quotient(a: Value, b: Value) -> Value:
    size = abs(a).to(U64) // abs(b).to(U64)
    return a.k.select((a ^ b).to(I64) < 0, -size, size)


def _bitwise(combine: Binary) -> Binary:
    return _by_words(lambda a0, a1, b0, b1: (combine(a0, b0), combine(a1, b1)))


# By the names of LLVM's instructions and predicates.
OPERATIONS: dict[str, Binary] = {
    "add": _by_words(lambda a0, a1, b0, b1: (a0 + b0, a1 + b1 + (a0 + b0 < a0).to(U32))),
    "sub": _by_words(lambda a0, a1, b0, b1: (a0 - b0, a1 - b1 - (a0 < b0).to(U32))),
    "mul": _by_words(lambda a0, a1, b0, b1: (a0 * b0, a0 * b1 + a1 * b0 + product_high(a0, b0))),
    "udiv": _quotient,
    "sdiv": _signed_quotient,
    **dict.fromkeys(("urem", "srem"), lambda a, b: a - a // b * b),
    "and": _bitwise(operator.and_),
    "or": _bitwise(operator.or_),
    "xor": _bitwise(operator.xor),
    "shl": _by_words(_shift_left),
    "lshr": partial(_shift_right, is_signed=False),
    "ashr": partial(_shift_right, is_signed=True),
    "eq": _equal,
    "ne": lambda a, b: ~a.equals(b),
    "ult": partial(_less, is_signed=False),
    "slt": partial(_less, is_signed=True),
    **dict.fromkeys(("ugt", "sgt"), lambda a, b: b.to(a.type) < a),
    **dict.fromkeys(("ule", "sle"), lambda a, b: ~(a > b)),
    **dict.fromkeys(("uge", "sge"), lambda a, b: ~(a < b)),
}
