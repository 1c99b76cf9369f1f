"""Converting between dtypes, and asking about them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from importlib import import_module
from typing import Any

import numpy as np

from rushlight.array.arguments import as_tensor
from rushlight.compat.options import checked
from rushlight.ir import dtypes
from rushlight.ir.dtypes import DType, as_dtype
from rushlight.ir.errors import DTypeError
from rushlight.ir.node import Node
from rushlight.ir.ops.movement import Transfer
from rushlight.ir.ops.pointwise import cast
from rushlight.runtime import devices
from rushlight.tensors.operands import Operand, as_number, wrap
from rushlight.tensors.tensor import Tensor

__all__ = ["astype", "can_cast", "finfo", "iinfo", "isdtype", "result_type"]

# The standard's names for groups of dtypes.
KINDS = {
    "bool": {"bool"},
    "signed integer": {"signed"},
    "unsigned integer": {"unsigned"},
    "integral": {"signed", "unsigned"},
    "real floating": {"float"},
    "complex floating": {"complex"},
    "numeric": {"signed", "unsigned", "float", "complex"},
}


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    smallest_subnormal: float
    dtype: DType

    @property
    def tiny(self) -> float:
        return self.smallest_normal


@dataclass(frozen=True)
class IntegerInfo:
    bits: int
    max: int
    min: int
    dtype: DType


def require_convertible(operation: str, source: DType, target: DType) -> None:
    if source.is_complex and not target.is_complex and target is not dtypes.bool_:
        raise DTypeError(
            f"{operation} would lose the imaginary part",
            got={"from": source, "to": target},
            hint="Take .real first.",
        )


def converted(operation: str, x: Node, dtype: DType) -> Node:
    """A cast that a user asked for."""
    require_convertible(operation, x.dtype, dtype)
    return cast(x, dtype)


@checked
def astype(x: Operand, dtype: Any, /, *, copy: bool = True, device: str | None = None) -> Tensor:
    """`x` as `dtype`. Float to integer truncates and saturates, and NaN gives 0.

    With `copy=False`, `x` itself is returned if nothing changes.

    >>> rl.astype(rl.tensor([-1.7, 300.0]), rl.int8).tolist()
    [-1, 127]
    """
    x, dtype = as_tensor("astype", x), as_dtype(dtype)
    moves = device is not None and devices.resolve(device) != x.device
    if not copy and not moves and dtype is x.dtype:
        return x
    node = converted("astype", x._node, dtype)
    return wrap(Transfer(devices.resolve(device))(node) if moves else node)


def _dtype_of(x: Any) -> DType:
    return as_dtype(x.dtype if isinstance(x, Tensor | np.ndarray) else x)


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether promotion takes `from_` to `to`. Integers and booleans keep to their own kind."""
    source, target = _dtype_of(from_), as_dtype(to)
    same_kind = (source.is_integer, source.is_inexact) == (target.is_integer, target.is_inexact)
    return same_kind and dtypes.promote(source, target) is target


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a floating dtype, or of each part of a complex one."""
    dtype = dtypes.real_of(_dtype_of(type))
    if not dtype.is_float:
        raise DTypeError(f"finfo needs a floating dtype, not {dtype}", hint="See iinfo.")
    info = (import_module("ml_dtypes") if dtype is dtypes.bfloat16 else np).finfo(dtype.numpy)
    limits = (info.eps, info.max, info.min, info.smallest_normal, info.smallest_subnormal)
    eps, high, low, normal, subnormal = map(float, limits)
    return FloatInfo(dtype.bits, eps, high, low, normal, subnormal, dtype)


def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of an integer dtype."""
    dtype = _dtype_of(type)
    if not dtype.is_integer:
        raise DTypeError(f"iinfo needs an integer dtype, not {dtype}", hint="See finfo.")
    low, high = dtypes.INTEGER_RANGES[dtype]
    return IntegerInfo(dtype.bits, high, low, dtype)


def isdtype(dtype: DType, kind: DType | str | tuple[DType | str, ...]) -> bool:
    """Whether `dtype` is `kind`: a dtype, a name such as `"integral"`, or a tuple of those."""
    if not isinstance(dtype, DType):
        raise DTypeError(f"isdtype needs a dtype, not {type(dtype).__name__}")
    if isinstance(kind, tuple):
        return True in [isdtype(dtype, each) for each in kind]
    if not isinstance(kind, str):
        return dtype is as_dtype(kind)
    if kind not in KINDS:
        raise ValueError(f"isdtype: kind must be a dtype or one of {list(KINDS)}, not {kind!r}")
    return dtype.kind in KINDS[kind]


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that promotion gives to these tensors, dtypes and Python numbers.

    >>> rl.result_type(rl.int8, rl.uint8), rl.result_type(rl.float16, 2.5)
    (int16, float16)
    """
    if not arrays_and_dtypes:
        raise ValueError("result_type needs at least one tensor, dtype or number")
    numbers: list[type] = [type(n) for n in map(as_number, arrays_and_dtypes) if n is not None]
    typed = [_dtype_of(x) for x in arrays_and_dtypes if as_number(x) is None]
    dtype = reduce(dtypes.promote, typed or [dtypes.DEFAULTS[numbers[0]]])
    return reduce(dtypes.promote_with_scalar, numbers, dtype)
