"""Arithmetic, comparisons and elementary functions."""

from __future__ import annotations

import math
from typing import Any

from rushlight.array import api as rl
from rushlight.array.arithmetic import special
from rushlight.array.arithmetic.elementwise import from_parts
from rushlight.ir.dtypes import bool_
from rushlight.pytorch.operators.registry import Operands, required, rule, rules
from rushlight.tensors.operands import promoted, wrap
from rushlight.tensors.tensor import Tensor

_SAME_NAMES = """
    acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_or
    bitwise_right_shift bitwise_xor ceil copysign cos cosh exp expm1 floor hypot log log10 log1p
    log2 logaddexp maximum minimum nextafter reciprocal sin sinh sqrt tan tanh trunc where
"""
rules({name: getattr(rl, name) for name in _SAME_NAMES.split()}, Operands.PROMOTED)
rules(
    {
        "__lshift__": rl.bitwise_left_shift,
        "__rshift__": rl.bitwise_right_shift,
        "bitwise_not": rl.bitwise_invert,
        "clamp": rl.clip,
        "clamp_max": lambda x, bound: rl.clip(x, None, bound),
        "clamp_min": rl.clip,
        "digamma": special.digamma,
        "erf": special.erf,
        "erfc": special.erfc,
        "erfinv": special.erfinv,
        "exp2": lambda x: 2.0**x,
        "fmax": lambda a, b: rl.where(rl.isnan(b) | (a >= b), a, b),
        "fmin": lambda a, b: rl.where(rl.isnan(b) | (a <= b), a, b),
        "i0": special.i0,
        "lgamma": special.gammaln,
        "masked_fill": lambda x, mask, value: rl.where(mask, value, x),
        "mul": rl.multiply,
        "neg": rl.negative,
        "prims.fma": lambda a, b, c: a * b + c,
        "rsqrt": rl.rsqrt,
        "sigmoid": special.expit,
        "special_i1": special.i1,
        "special_ndtri": special.ndtri,
    },
    Operands.PROMOTED,
)
rules(
    {
        "eq": rl.equal,
        "ge": rl.greater_equal,
        "gt": rl.greater,
        "le": rl.less_equal,
        "lt": rl.less,
        "ne": rl.not_equal,
    },
    Operands.COMPARED,
)
rules(
    {
        "_conj _conj_physical conj_physical": rl.conj,
        "_neg_view": rl.negative,
        "abs": rl.abs,
        "complex": lambda re, im: from_parts(*rl.broadcast_arrays(re, im)),
        "isinf": rl.isinf,
        "isnan": rl.isnan,
        "logical_and": lambda a, b: (a != 0) & (b != 0),
        "logical_not": rl.logical_not,
        "logical_or": lambda a, b: (a != 0) | (b != 0),
        "logical_xor": lambda a, b: (a != 0) ^ (b != 0),
        "polar": lambda size, angle: from_parts(size * rl.cos(angle), size * rl.sin(angle)),
        "polygamma": special.polygamma,
        "signbit": lambda x: rl.signbit(x) if x.dtype.is_float else x < 0,
        "view_as_complex": lambda x: from_parts(x[..., 0], x[..., 1]),
        "view_as_real": lambda z: rl.stack([rl.real(z), rl.imag(z)], axis=-1),
    }
)


def scaled(x: Any, factor: Any) -> Any:
    return x if factor == 1 else x * factor


rules(
    {
        "add": lambda a, b, alpha: rl.add(a, scaled(b, alpha)),
        "rsub": lambda a, b, alpha: rl.subtract(b, scaled(a, alpha)),
        "sub": lambda a, b, alpha: rl.subtract(a, scaled(b, alpha)),
    },
    Operands.PROMOTED,
)


@rule("sign")
def _sign(x: Tensor) -> Tensor:
    """NaN gives 0."""
    return x if x.dtype is bool_ else (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


@rule("round", Operands.WIDENED)
def _round(x: Tensor, decimals: int = 0) -> Tensor:
    if decimals == 0:
        return rl.round(x)
    if not x.dtype.is_float:
        raise NotImplementedError("decimals of integers")
    unit = 10.0 ** abs(decimals)
    return rl.round(x * unit) / unit if decimals > 0 else rl.round(x / unit) * unit


def _division(a: Any, b: Any) -> tuple[Tensor, Tensor]:
    """The operands as tensors, where an integer divisor of zero is an error."""
    x, y = map(wrap, promoted("division", a, b))
    if x.dtype.is_integer and (isinstance(b, Tensor) or b == 0):
        y = rl.where(required(y != 0, "an integer cannot be divided by zero"), y, 1)
    return x, y


@rule("remainder", Operands.PROMOTED)
def _remainder(a: Any, b: Any) -> Tensor:
    return rl.remainder(*_division(a, b))


@rule("fmod", Operands.PROMOTED)
def _fmod(a: Any, b: Any) -> Tensor:
    """The remainder that has the sign of `a`."""
    x, y = _division(a, b)
    if x.dtype.is_float:
        return rl.copysign(abs(x) % abs(y), x)
    rest = x % y
    return rl.where((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)


@rule("div", Operands.PROMOTED)
def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        return rl.divide(a, b)
    x, y = _division(a, b)
    if rounding_mode == "floor":
        return rl.floor_divide(x, y if x.dtype.is_integer else b)
    return rl.trunc(x / b) if x.dtype.is_float else (x - _fmod(x, b)) // y


@rule("floor_divide", Operands.PROMOTED)
def _floor_divide(a: Any, b: Any) -> Tensor:
    return _divide(a, b, "floor")


@rule("pow", Operands.PROMOTED)
def _power(base: Any, exponent: Any) -> Tensor:
    if isinstance(exponent, Tensor):
        return rl.pow(base, exponent)
    if base.dtype.is_integer and exponent < 0:
        raise NotImplementedError("an integer to a negative power")
    if exponent == 0 or exponent == 1:
        return base if exponent == 1 else rl.ones_like(base)
    if exponent == -0.5 or exponent == -2:
        return 1 / rl.pow(base, -exponent)
    return rl.pow(base, exponent)


@rule("angle", Operands.WIDENED)
def _angle(x: Tensor) -> Tensor:
    if x.dtype.is_complex:
        return rl.atan2(rl.imag(x), rl.real(x))
    x = x * 1.0
    return rl.where(x < 0, math.pi, rl.where(rl.isnan(x), x, 0))
