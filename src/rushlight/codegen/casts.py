"""Conversions between dtypes.

Those of 16-bit floats are written out, because LLVM would call helpers that a JIT does not have.
"""

from __future__ import annotations

from rushlight.codegen.values import F16, F32, F64, U16, U32, Value, type_of
from rushlight.ir import dtypes
from rushlight.ir.dtypes import DType

_SIGN, _INFINITY = 0x8000_0000, 0x7F80_0000
# float32's exponent bias less float16's, in the place of float32's exponent.
_REBIAS = 112 << 23


def convert(x: Value, source: DType, dtype: DType) -> Value:
    if source is dtype:
        return x
    if source.is_half:
        return convert(widen(x, source), dtypes.float32, dtype)
    if dtype.is_half:
        return narrow(x if source is dtypes.float32 else _rounded_to_odd(x.to(F64)), dtype)
    if dtype is dtypes.bool_:
        return x.differs(0)
    if source.is_float and dtype.is_integer:
        return _saturated(x, dtype)
    return x.to(type_of(dtype))


def _saturated(x: Value, dtype: DType) -> Value:
    k, (low, high) = x.k, dtypes.INTEGER_RANGES[dtype]
    # Both bounds are zero or powers of two, so every float type has them exactly.
    too_high, too_low = x >= float(high + 1), x <= float(low)
    inside = k.select(too_high | too_low | x.is_nan(), 0.0, x).to(type_of(dtype))
    return k.select(too_high, high, k.select(too_low, low, inside))


def _rounded_to_odd(x: Value) -> Value:
    """float32 whose last bit is set if inexact, so that rounding it again rounds only once."""
    near = x.to(F32)
    back = near.to(F64)
    bits = near.bits_as(U32) - (abs(back) > abs(x)).to(U32)
    return (bits | back.differs(x).to(U32)).bits_as(F32)


def widen(x: Value, source: DType) -> Value:
    """The bits of a 16-bit float, as float32."""
    k = x.k
    if source is dtypes.bfloat16:
        return (x.to(U32) << 16).bits_as(F32)
    if k.machine.converts_float16:
        return x.bits_as(F16).to(F32)
    magnitude = x.to(U32) & 0x7FFF
    normal = (magnitude << 13) + _REBIAS
    subnormal = (magnitude.to(F32) * 2.0**-24).bits_as(U32)
    bits = k.select(
        magnitude < 0x400, subnormal, k.select(magnitude < 0x7C00, normal, normal | _INFINITY)
    )
    return (bits | (x.to(U32) << 16) & _SIGN).bits_as(F32)


def narrow(x: Value, dtype: DType) -> Value:
    """float32 as the bits of the nearest 16-bit float, ties to even."""
    k, bits = x.k, x.bits_as(U32)
    if dtype is dtypes.bfloat16:
        rounded = bits + 0x7FFF + (bits >> 16 & 1)
        return (k.select(x.is_nan(), bits | 0x40_0000, rounded) >> 16).to(U16)
    if k.machine.converts_float16:
        return x.to(F16).bits_as(U16)
    size, magnitude = abs(x), bits & ~_SIGN
    normal = (magnitude - _REBIAS + 0xFFF + (magnitude >> 13 & 1)) >> 13
    # Adding 0.5 leaves multiples of 2**-24 in the low bits, rounded by the hardware.
    subnormal = (size + 0.5).bits_as(U32) & 0xFFFF
    finite = k.select(size < 2.0**-14, subnormal, k.select(size < 65520.0, normal, 0x7C00))
    return (k.select(x.is_nan(), 0x7E00, finite) | (bits & _SIGN) >> 16).to(U16)
