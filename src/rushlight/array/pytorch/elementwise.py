"""Functions of each element."""

from __future__ import annotations

import math
from typing import Any

from rushlight.array import api as rl
from rushlight.array.arguments import as_tensor, require_choice
from rushlight.array.arithmetic import special
from rushlight.array.arithmetic.elementwise import from_parts
from rushlight.array.arrangement.manipulation import read_only
from rushlight.array.pytorch.arguments import require_floating
from rushlight.compat.spellings import spelled
from rushlight.ir.dtypes import widened
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.tensors.operands import Operand, promoted, wrap
from rushlight.tensors.tensor import Tensor

# fmt: off
__all__ = [
    "absolute", "addcdiv", "addcmul", "angle", "arccos", "arccosh", "arcsin", "arcsinh", "arctan",
    "arctan2", "arctanh", "bitwise_not", "clamp", "clamp_max", "clamp_min", "complex", "deg2rad",
    "digamma", "div", "eq", "erf", "erfc", "erfinv", "exp2", "fix", "fmax", "fmin", "fmod", "frac",
    "ge", "gt", "heaviside", "i0", "isneginf", "isposinf", "le", "lerp", "lgamma", "logit", "lt",
    "mul", "ne", "neg", "polar", "polygamma", "rad2deg", "sgn", "sigmoid", "sinc", "sub",
    "true_divide", "view_as_complex", "view_as_real", "xlogy",
]
# fmt: on

absolute, neg, fix, bitwise_not = rl.abs, rl.negative, rl.trunc, rl.bitwise_invert
arccos, arcsin, arctan, arctan2 = rl.acos, rl.asin, rl.atan, rl.atan2
arccosh, arcsinh, arctanh = rl.acosh, rl.asinh, rl.atanh
mul, true_divide = rl.multiply, rl.divide
eq, ne, lt, le, gt, ge = (
    rl.equal,
    rl.not_equal,
    rl.less,
    rl.less_equal,
    rl.greater,
    rl.greater_equal,
)
erf, erfc, erfinv, sigmoid = special.erf, special.erfc, special.erfinv, special.expit
lgamma, digamma, polygamma = special.gammaln, special.digamma, special.polygamma
i0, xlogy = special.i0, special.xlogy


def _alike(operation: str, *operands: Operand, inexact: bool = False) -> list[Tensor]:
    return [wrap(x) for x in promoted(operation, *operands, inexact=inexact)]


def _scaled(operation: str, x: Operand, other: Operand, alpha: Any) -> Operand:
    if type(alpha) is int and alpha == 1:
        return other
    _, other = _alike(operation, x, other)
    if isinstance(alpha, float) and not other.dtype.is_inexact:
        raise DTypeError(f"{operation} needs an integer alpha for {other.dtype}, not {alpha}")
    return rl.multiply(other, bool(alpha) if other.dtype is rl.bool else alpha)


def add(x: Operand, /, other: Operand, *, alpha: float = 1) -> Tensor:
    """`x + alpha * other`."""
    return rl.add(x, _scaled("add", x, other, alpha))


def sub(x: Operand, /, other: Operand, *, alpha: float = 1) -> Tensor:
    """`x - alpha * other`."""
    return rl.subtract(x, _scaled("sub", x, other, alpha))


def div(x: Operand, /, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """`x / other`, which `rounding_mode` may round: "floor" or "trunc"."""
    if rounding_mode is None:
        return rl.divide(x, other)
    require_choice("div", "rounding_mode", rounding_mode, ("floor", "trunc"))
    if rounding_mode == "floor":
        return rl.floor_divide(x, other)
    a, b = _alike("div", x, other)
    return rl.trunc(rl.divide(x, other)) if a.dtype.is_inexact else (a - fmod(a, b)) // b


def fmod(x: Operand, /, other: Operand) -> Tensor:
    """The remainder that has the sign of `x`."""
    a, b = _alike("fmod", x, other)
    if not a.dtype.is_inexact:
        rest = a % b
        return rl.where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)
    return a % rl.copysign(b, a.detach())


def addcmul(x: Tensor, /, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """`x + value * tensor1 * tensor2`."""
    return x + value * tensor1 * tensor2


def addcdiv(x: Tensor, /, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """`x + value * tensor1 / tensor2`."""
    numerator, denominator = _alike("addcdiv", tensor1, tensor2)
    return x + value * require_floating("addcdiv", numerator) / denominator


def lerp(x: Tensor, /, end: Tensor, weight: Operand) -> Tensor:
    """`x + weight * (end - x)`, which is exact at both ends."""
    start, stop, share = _alike("lerp", require_floating("lerp", x), end, weight)
    gap = stop - start
    return rl.where(abs(share) < 0.5, start + share * gap, stop - gap * (1 - share))


def clamp(x: Operand, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """`rl.clip`, which needs a bound and promotes as arithmetic does."""
    if not (bounds := [bound for bound in (min, max) if bound is not None]):
        raise ValueError("clamp needs at least one of min and max")
    return rl.clip(as_tensor("clamp", x).to(rl.result_type(x, *bounds)), min, max)


def clamp_min(x: Operand, /, min: Operand) -> Tensor:
    """`x.clamp(min=min)`."""
    return clamp(x, min)


def clamp_max(x: Operand, /, max: Operand) -> Tensor:
    """`x.clamp(max=max)`."""
    return clamp(x, None, max)


def fmax(x: Operand, /, other: Operand) -> Tensor:
    """The larger of each pair. NaN loses."""
    a, b = _alike("fmax", x, other)
    return rl.where((a >= b) | rl.isnan(b), a, b)


def fmin(x: Operand, /, other: Operand) -> Tensor:
    """The smaller of each pair. NaN loses."""
    a, b = _alike("fmin", x, other)
    return rl.where((a <= b) | rl.isnan(b), a, b)


def frac(x: Tensor, /) -> Tensor:
    """`x - trunc(x)`."""
    return x - rl.trunc(require_floating("frac", x))


def sgn(x: Tensor, /) -> Tensor:
    """`rl.sign`, but 0 for a real NaN."""
    if x.dtype is rl.bool:
        return x.copy()
    return rl.where(rl.isnan(x), 0, rl.sign(x)) if x.dtype.is_float else rl.sign(x)


def heaviside(x: Operand, /, values: Operand) -> Tensor:
    """0 below zero, `values` at zero, and 1 above."""
    x, values = _alike("heaviside", x, values)
    return rl.where(x == 0, values, (x > 0).to(x.dtype))


def isposinf(x: Operand, /) -> Tensor:
    """Whether it is positive infinity."""
    return rl.isinf(x) & rl.greater(x, 0)


def isneginf(x: Operand, /) -> Tensor:
    """Whether it is negative infinity."""
    return rl.isinf(x) & rl.less(x, 0)


def exp2(x: Operand, /) -> Tensor:
    """`2 ** x`."""
    return rl.pow(2.0, x)


def deg2rad(x: Operand, /) -> Tensor:
    """Degrees as radians."""
    return rl.multiply(x, math.pi / 180)


def rad2deg(x: Operand, /) -> Tensor:
    """Radians as degrees."""
    return rl.multiply(x, 180 / math.pi)


def sinc(x: Operand, /) -> Tensor:
    """`sin(pi * x) / (pi * x)`, and 1 at 0."""
    (x,) = _alike("sinc", x, inexact=True)
    turn = x.to(widened(x.dtype)) * math.pi
    return rl.where(turn == 0, 1 - turn * turn / 6, rl.sin(turn) / turn).to(x.dtype)


@spelled
def logit(x: Operand, /, eps: float | None = None) -> Tensor:
    """`log(x / (1 - x))`, with `x` first kept `eps` away from 0 and 1."""
    (p,) = _alike("logit", x, inexact=True)
    return special.logit(p if eps is None else rl.where(p < eps, eps, rl.clip(p, max=1 - eps)))


def angle(x: Operand, /) -> Tensor:
    """The angle of a complex number. That of a real one is 0 or pi."""
    (z,) = _alike("angle", x, inexact=True)
    return rl.atan2(z.imag, z.real if z.dtype.is_complex else z + 0.0)


def complex(real: Tensor, imag: Tensor) -> Tensor:
    """`real + 1j * imag`."""
    real, imag = as_tensor("complex", real), as_tensor("complex", imag)
    if real.dtype is not imag.dtype or real.dtype not in (rl.float32, rl.float64):
        raise DTypeError(
            "complex needs two tensors of float32, or of float64",
            got={"real": real.dtype, "imag": imag.dtype},
        )
    return from_parts(*_alike("complex", real, imag))


def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """`abs * exp(1j * angle)`."""
    return complex(abs * rl.cos(angle), abs * rl.sin(angle))


def view_as_real(x: Tensor, /) -> Tensor:
    """The two parts of each complex number along a new last axis, as a read-only copy."""
    if not x.dtype.is_complex:
        raise DTypeError(f"view_as_real needs a complex tensor, not {x.dtype}")
    return read_only(rl.stack([x.real, x.imag], -1))


def view_as_complex(x: Tensor, /) -> Tensor:
    """The inverse of `view_as_real`, as a read-only copy."""
    if x.shape[-1:] != (2,):
        raise ShapeError("view_as_complex needs a last axis of length 2", got={"shape": x.shape})
    return read_only(complex(x[..., 0], x[..., 1]))
