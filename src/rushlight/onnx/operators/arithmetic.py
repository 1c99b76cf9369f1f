"""Pointwise arithmetic, logic, casts and matrix products."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Literal

from rushlight.array import api as rl
from rushlight.array.arithmetic import special
from rushlight.array.arithmetic.einsum import einsum
from rushlight.ir.dtypes import DType, widened
from rushlight.onnx.registry import operator
from rushlight.onnx.values import Array, Known, as_tensor
from rushlight.tensors.tensor import Tensor

# Attributes are float32, whatever the tensor is.
_LARGEST = float(rl.finfo(rl.float32).max)

# fmt: off
_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "Abs": rl.abs, "Acos": rl.acos, "Acosh": rl.acosh, "Asin": rl.asin, "Asinh": rl.asinh,
    "Atan": rl.atan, "Atanh": rl.atanh, "BitwiseNot": rl.bitwise_invert, "Ceil": rl.ceil,
    "Cos": rl.cos, "Cosh": rl.cosh, "Erf": special.erf, "Exp": rl.exp, "Expm1": rl.expm1,
    "Floor": rl.floor, "IsNaN": rl.isnan, "Log": rl.log, "Log1p": rl.log1p, "Neg": rl.negative,
    "Not": rl.logical_not, "Reciprocal": rl.reciprocal, "Round": rl.round, "Sign": rl.sign,
    "Sin": rl.sin, "Sinh": rl.sinh, "Sqrt": rl.sqrt, "Tan": rl.tan, "Tanh": rl.tanh,
}
# Some of these take any number of operands.
_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": rl.add, "And": rl.logical_and, "BitwiseAnd": rl.bitwise_and, "BitwiseOr": rl.bitwise_or,
    "BitwiseXor": rl.bitwise_xor, "Equal": rl.equal, "Greater": rl.greater,
    "GreaterOrEqual": rl.greater_equal, "Less": rl.less, "LessOrEqual": rl.less_equal,
    "MatMul": rl.matmul, "Max": rl.maximum, "Min": rl.minimum, "Mul": rl.multiply,
    "Or": rl.logical_or, "Sub": rl.subtract, "Sum": rl.add, "Xor": rl.logical_xor,
}
# fmt: on


def _unary(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    def apply(x: Tensor) -> Tensor:
        return function(x)

    return apply


def _binary(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def apply(*operands: Tensor) -> Tensor:
        return reduce(function, operands)

    return apply


for _name, _of_one in _UNARY.items():
    operator(_name)(_unary(_of_one))
for _name, _of_two in _BINARY.items():
    operator(_name)(_binary(_of_two))


def cast_to(x: Tensor, dtype: DType) -> Tensor:
    return rl.astype(x, dtype, copy=False)


@operator("Mean")
def mean(*operands: Tensor) -> Tensor:
    return reduce(rl.add, operands) / len(operands)


def _rounds_down_past_zero(a: Tensor, b: Tensor) -> Tensor:
    """Where flooring and truncating the integer quotient differ."""
    return (a % b != 0) & ((a < 0) != (b < 0))


@operator("Div")
def divide(a: Tensor, b: Tensor) -> Tensor:
    """Integers round towards zero."""
    return a / b if a.dtype.is_float else a // b + cast_to(_rounds_down_past_zero(a, b), a.dtype)


@operator("Mod")
def modulo(a: Tensor, b: Tensor, *, fmod: Literal[0, 1] = 0) -> Tensor:
    if not fmod:
        return a % b
    if a.dtype.is_float:
        return rl.copysign(rl.abs(a) % rl.abs(b), a)
    return rl.where(_rounds_down_past_zero(a, b), a % b - b, a % b)


@operator("Pow")
def power(base: Tensor, exponent: Array) -> Tensor:
    if isinstance(exponent, Known) and not exponent.shape and base.dtype.is_float:
        return base ** float(exponent.tolist())  # As a number, a square becomes a product.
    other: Tensor = as_tensor(exponent, base.device)
    if other.dtype.is_float and not base.dtype.is_float:
        other = cast_to(other, rl.float64)
    elif not base.dtype.is_float:
        other = cast_to(other, base.dtype)
    return cast_to(base**other, base.dtype)


@operator("BitShift")
def shift(x: Tensor, count: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    return x << count if direction == "LEFT" else x >> count


@operator("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return rl.isinf(x) & (((x < 0) & bool(detect_negative)) | ((x > 0) & bool(detect_positive)))


@operator("Clip", since=11, frozen=(1, 2))
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    """A missing bound is the dtype's own, so that infinities become finite."""
    limits = rl.finfo(x.dtype) if x.dtype.is_float else rl.iinfo(x.dtype)
    x = rl.maximum(x, limits.min if low is None else low)
    return rl.minimum(x, limits.max if high is None else high)


@operator("Clip")
def clip_by_attributes(x: Tensor, *, min: float = -_LARGEST, max: float = _LARGEST) -> Tensor:
    wide = cast_to(x, widened(x.dtype))
    return cast_to(rl.minimum(rl.maximum(wide, min), max), x.dtype)


@operator("Where")
def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return rl.where(condition, a, b)


# `saturate` and `round_mode` concern 8-bit floats alone, which are refused.


@operator("Cast")
def cast(x: Tensor, *, to: DType, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast_to(x, to)


@operator("CastLike", folds=False)
def cast_like(x: Array, like: Array, *, saturate: int = 1, round_mode: str = "up") -> Array:
    if isinstance(x, Tensor):
        return cast_to(x, like.dtype)
    # The values of `like` do not matter, so a known `x` stays known.
    return x.converted(like.dtype)


@operator("Gemm")
def general_product(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
) -> Tensor:
    y = (a.mT if trans_a else a) @ (b.mT if trans_b else b)
    # Integers are scaled in float64, which holds more of their digits.
    wide = a.dtype if a.dtype.is_float else rl.float64
    if alpha != 1:
        y = cast_to(y, wide) * alpha
    if c is not None and beta:
        y = y + (c if beta == 1 else cast_to(c, wide) * beta)
    return cast_to(y, a.dtype)


@operator("Einsum")
def contraction(*operands: Tensor, equation: str) -> Tensor:
    return cast_to(einsum(equation.replace(" ", ""), *operands), operands[0].dtype)
