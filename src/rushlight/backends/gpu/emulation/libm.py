"""The float64 functions that inline code leaves to the C library, which a shader cannot call."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

from rushlight.backends.gpu.emulation.builder import builder_of
from rushlight.backends.gpu.emulation.float64 import Parts
from rushlight.backends.gpu.emulation.int64 import product_high
from rushlight.codegen.values import F64, I32, I64, U32, U64, Value

# The words of `1 / (2 * pi)` that the largest exponent needs, after two of zeros for the smallest.
_WORDS = 39
# So many terms of Taylor's series are enough up to `pi / 4`.
_TERMS = 9


def _fmod(a: Value, b: Value) -> Value:
    """Long division of the significands, which takes a turn for each bit of the quotient."""
    k, ((is_negative, x, m), (_, y, n)) = a.k, (Parts.of(z).normalized(1) for z in (a, b))
    rest = k.variable(k.select(x >= y, x - y, x))
    is_defined = (abs(a) < math.inf) & (abs(b) > 0.0)
    with k.loop(k.select(is_defined, m - n, 0)):
        doubled = rest.get() << 1
        rest.set(k.select(doubled >= y, doubled - y, doubled))
    found = k.select(abs(a) < abs(b), a, Parts(is_negative, rest.get(), n).rounded())
    return k.select(is_defined, found, math.nan)


@cache
def _turns_per_radian() -> list[int]:
    one = 1 << 32 * (_WORDS + 1)

    def arccot(x: int) -> int:
        return sum((-1) ** n * (one // x ** (2 * n + 1) // (2 * n + 1)) for n in range(8 * _WORDS))

    digits = (one << 32 * _WORDS) // (32 * arccot(5) - 8 * arccot(239))  # By Machin's formula.
    return [digits >> 32 * n & 0xFFFF_FFFF for n in reversed(range(_WORDS + 2))]


def _window(words: list[Value], start: Value, count: int) -> list[Value]:
    """`words[start:][:count]`, by selection, which compiles far faster than an indexed table."""
    for bit in reversed(range((len(words) - count).bit_length())):
        step, is_set = 1 << bit, (start & 1 << bit).differs(0)
        pairs = zip(words[step:], words[: count + step - 1], strict=False)
        moved = [start.k.select(is_set, later, word) for later, word in pairs]
        words = moved + words[len(moved) : count + step - 1]
    return words


def _sine(x: Value, quarter_turns: int) -> Value:
    """For `|x| >= 1`, by Payne and Hanek's reduction.

    `x` is an integer times `2**e`, so the first `e` bits of `1 / (2 * pi)` give only whole turns.
    """
    k, (is_negative, integer, exponent) = builder_of(x), Parts.of(x)
    skipped = k.larger(exponent + 64, 0).to(U32)
    words = _window([k.constant(U32, x) for x in _turns_per_radian()], skipped >> 5, 7)
    shift = skipped & 31
    bits = [words[n] << shift | words[n + 1] >> 1 >> 31 - shift for n in range(6)]
    first, second, third = (k.joined(bits[n + 1], bits[n]) for n in (0, 2, 4))
    # The fraction of a turn, in 128 bits.
    low = integer * second + product_high(integer, third)
    high = integer * first + product_high(integer, second) + (low < integer * second).to(U64)
    rest = (high << 2 | low >> 62).to(I64).to(F64) + (low << 2).to(F64) * 2.0**-64
    r, quadrant = rest * (math.pi * 2.0**-65), (high + (1 << 61) >> 62).to(I32)
    r, quadrant = k.select(is_negative, -r, r), k.select(is_negative, -quadrant, quadrant)
    quadrant += quarter_turns
    is_cosine, series = quadrant & 1, k.variable(k.constant(F64, 1))
    with k.loop(k.constant(I32, _TERMS)) as term:
        n = 2 * (_TERMS - term) - is_cosine
        series.set(1.0 - series.get() * (r * r) / (n * (n + 1)).to(F64))
    size = series.get() * k.select(is_cosine.equals(0), r, 1.0)
    return k.select(abs(x) < math.inf, k.select((quadrant & 2).equals(0), size, -size), math.nan)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "fmod": _fmod,
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 1),
    "tan": lambda x: x.k.call("sin", F64, x) / x.k.call("cos", F64, x),
}
