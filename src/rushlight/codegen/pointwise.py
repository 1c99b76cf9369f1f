"""The pointwise table, in LLVM. No input can make any of it trap or give an undefined result."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

from rushlight.codegen import casts, elementary
from rushlight.codegen.values import U16, U32, U64, Value, ValueType
from rushlight.ir.dtypes import DType, bfloat16
from rushlight.ir.ops.pointwise import THREEFRY_PARITY, THREEFRY_ROTATIONS

# These give an operand or zero, up to its sign, so their results need no rounding.
_EXACT = ("abs", "negative", "maximum", "minimum", "relu")


def apply(name: str, dtype: DType, *operands: Value) -> Value:
    """A row of the table, on operands of `dtype`."""
    k = operands[0].k
    if name == "where":
        return k.select(*operands)
    values = k.alike(*operands)
    if not dtype.is_half:
        return FUNCTIONS[name](*values)
    wide = [casts.widen(x, dtype) for x in values]
    if name == "nextafter":
        return k.select(wide[1].is_nan(), values[1], _next_bits(*wide, *values))
    result = FUNCTIONS[name](*wide)
    if name in _EXACT and dtype is bfloat16:
        return (result.bits_as(U32) >> 16).to(U16)
    return casts.narrow(result, dtype) if result.type.kind == "float" else result


def _is_float(x: Value) -> bool:
    return x.type.kind == "float"


def _bits(x: Value) -> Value:
    return x.bits_as(ValueType("signed", x.type.bits))


def _maximum(a: Value, b: Value) -> Value:
    return a.k.select(a.is_nan(), a, a.k.larger(a, b)) if _is_float(a) else a.k.larger(a, b)


def _minimum(a: Value, b: Value) -> Value:
    return a.k.select(a.is_nan(), a, a.k.smaller(a, b)) if _is_float(a) else a.k.smaller(a, b)


def _sign(x: Value) -> Value:
    k = x.k
    return k.select(x > 0, 1, k.select(x < 0, -1, k.select(x.equals(0), 0, x)))


def _divide_with_remainder(a: Value, b: Value) -> tuple[Value, Value]:
    """Python's `divmod`, with NumPy's answers where Python would raise."""
    k = a.k
    if _is_float(a):
        rest = elementary.fmod(a, b)
        is_off = rest.differs(0) & ((b < 0) ^ (rest < 0))
        estimate = (a - rest) / b
        estimate = k.select(is_off, estimate - 1, estimate)
        whole = k.intrinsic("floor", estimate)
        whole = k.select(estimate - whole > 0.5, whole + 1, whole)
        whole = k.select(estimate.equals(0), k.intrinsic("copysign", 0.0, a / b), whole)
        rest = k.select(
            rest.equals(0), k.intrinsic("copysign", 0.0, b), k.select(is_off, rest + b, rest)
        )
        return k.select(b.equals(0), a / b, whole), rest
    if a.type.kind == "unsigned":
        divisor = k.select(b.equals(0), 1, b)
        return k.select(b.equals(0), 0, a // divisor), a % divisor
    # The most negative integer divided by -1 would trap, like division by zero.
    is_special = b.equals(0) | b.equals(-1)
    divisor = k.select(is_special, 1, b)
    whole, rest = a // divisor, a % divisor
    is_off = rest.differs(0) & ((rest ^ b) < 0)
    return k.select(is_special, a * b, whole - is_off.to(a.type)), k.select(is_off, rest + b, rest)


def _power(x: Value, p: Value) -> Value:
    k = x.k
    if _is_float(x):
        return elementary.power(x, p)
    result, square = k.variable(k.constant(x.type, 1)), k.variable(x)
    bits = k.variable(k.select(p < 0, p & 1, p))
    with k.repeat() as leave_if:
        leave_if(~k.any(bits.get().differs(0)))
        result.set(k.select((bits.get() & 1).equals(0), result.get(), result.get() * square.get()))
        square.set(square.get() * square.get())
        bits.set(bits.get() >> 1)
    return k.select((p < 0) & abs(x).differs(1), 0, result.get())


def _is_in_range(count: Value) -> Value:
    return count.to(ValueType("unsigned", count.type.bits)) < count.type.bits


def _shift_left(x: Value, count: Value) -> Value:
    return x.k.select(_is_in_range(count), x << (count & x.type.bits - 1), 0)


def _shift_right(x: Value, count: Value) -> Value:
    last = x.type.bits - 1
    return x.k.select(_is_in_range(count), x >> (count & last), x >> last >> 1)


def _next_bits(a: Value, b: Value, a_bits: Value, b_bits: Value) -> Value:
    """The bits of the float after `a` in the direction of `b`, which is not NaN."""
    k = a.k
    stepped = k.select((a < b) ^ (a < 0), a_bits + 1, a_bits - 1)
    smallest = b_bits & 1 << a_bits.type.bits - 1 | 1
    moved = k.select(a.equals(b), b_bits, k.select(a.equals(0), smallest, stepped))
    return k.select(a.is_nan(), a_bits, moved)


def _nextafter(a: Value, b: Value) -> Value:
    return a.k.select(b.is_nan(), b, _next_bits(a, b, _bits(a), _bits(b)).bits_as(a.type))


def _threefry(key: Value, counter: Value) -> Value:
    k = key.k
    keys = [key.to(U32), (key >> 32).to(U32)]
    keys.append(keys[0] ^ keys[1] ^ THREEFRY_PARITY)
    a, b = counter.to(U32) + keys[0], (counter >> 32).to(U32) + keys[1]
    for group in range(1, 6):
        for rotation in THREEFRY_ROTATIONS[(group - 1) % 2]:
            a = a + b
            b = a ^ k.intrinsic("fshl", b, b, rotation)
        a, b = a + keys[group % 3], b + (keys[(group + 1) % 3] + group)
    return a.to(U64) | b.to(U64) << 32


def _part(number: int, z: Value) -> Value:
    """The real or the imaginary half of the bits of a complex number."""
    lanes = z.type.lanes
    both = z.regrouped(ValueType("float", z.type.bits // 2))
    return both.lane(number) if lanes == 1 else z.k.shuffle(both, both, range(number, 2 * lanes, 2))


def _complex(a: Value, b: Value) -> Value:
    k, lanes = a.k, a.type.lanes
    in_turn = [lane + side for lane in range(lanes) for side in (0, lanes)]
    both = k.gather_lanes([a, b]) if lanes == 1 else k.shuffle(a, b, in_turn)
    return both.regrouped(ValueType("unsigned", 2 * a.type.bits))


def _intrinsic(name: str, *operands: Value) -> Value:
    return operands[0].k.intrinsic(name, *operands)


_INTRINSICS = "sqrt floor ceil trunc rint copysign"
_TRANSCENDENTALS = (
    "exp expm1 log log1p log2 log10 sin cos tan asin acos atan atan2 "
    "sinh cosh tanh asinh acosh atanh hypot erf erfc"
)
TRANSCENDENTALS = _TRANSCENDENTALS.split()

FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: partial(_intrinsic, name) for name in _INTRINSICS.split()},
    **{name: getattr(elementary, name) for name in TRANSCENDENTALS},
    "add": operator.add,
    "subtract": operator.sub,
    "negative": operator.neg,
    "multiply": operator.mul,
    "scale": lambda a, b: a.k.select(a.equals(0), a, a * b),
    "divide": operator.truediv,
    "floor_divide": lambda a, b: _divide_with_remainder(a, b)[0],
    "remainder": lambda a, b: _divide_with_remainder(a, b)[1],
    "power": _power,
    "abs": abs,
    "sign": _sign,
    "maximum": _maximum,
    "minimum": _minimum,
    "relu": lambda x: x.k.larger(0, x),
    "nextafter": _nextafter,
    "sigmoid": elementary.sigmoid,
    "equal": Value.equals,
    "not_equal": Value.differs,
    "less": operator.lt,
    "less_equal": operator.le,
    "signbit": lambda x: _bits(x) < 0,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_invert": operator.invert,
    "shift_left": _shift_left,
    "shift_right": _shift_right,
    "random_bits": _threefry,
    "real": partial(_part, 0),
    "imag": partial(_part, 1),
    "complex": _complex,
}
