"""Element types and how they combine."""

from __future__ import annotations

from functools import cache
from typing import Any, Literal

import ml_dtypes
import numpy as np

from rushlight.graph.errors import DTypeError

Kind = Literal["bool", "signed", "unsigned", "float", "complex"]
Number = bool | int | float | complex


class DType:
    """An element type. There is one object for each, so `is` and `==` agree."""

    __slots__ = ("is_complex", "is_float", "is_integer", "itemsize", "kind", "name", "numpy")

    def __init__(self, name: str, kind: Kind, scalar_type: type[Any]) -> None:
        self.name = name
        self.kind = kind
        self.numpy: np.dtype[Any] = np.dtype(scalar_type)
        self.itemsize = self.numpy.itemsize
        self.is_integer = kind in ("signed", "unsigned")
        self.is_float = kind == "float"
        self.is_complex = kind == "complex"

    @property
    def bits(self) -> int:
        return 8 * self.itemsize

    @property
    def is_inexact(self) -> bool:
        """Whether this is a real or a complex floating type."""
        return self.is_float or self.is_complex

    @property
    def is_half(self) -> bool:
        """Whether this is a 16-bit float, whose arithmetic is float32's, rounded."""
        return self.is_float and self.itemsize == 2

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


bool_ = DType("bool", "bool", np.bool_)
int8 = DType("int8", "signed", np.int8)
int16 = DType("int16", "signed", np.int16)
int32 = DType("int32", "signed", np.int32)
int64 = DType("int64", "signed", np.int64)
uint8 = DType("uint8", "unsigned", np.uint8)
uint16 = DType("uint16", "unsigned", np.uint16)
uint32 = DType("uint32", "unsigned", np.uint32)
uint64 = DType("uint64", "unsigned", np.uint64)
float16 = DType("float16", "float", np.float16)
bfloat16 = DType("bfloat16", "float", ml_dtypes.bfloat16)
float32 = DType("float32", "float", np.float32)
float64 = DType("float64", "float", np.float64)
complex64 = DType("complex64", "complex", np.complex64)
complex128 = DType("complex128", "complex", np.complex128)

INTEGERS = (int8, int16, int32, int64, uint8, uint16, uint32, uint64)
FLOATS = (float16, bfloat16, float32, float64)
REAL = (bool_, *INTEGERS, *FLOATS)
ALL = (*REAL, complex64, complex128)

# The dtype that each kind of Python number takes when no tensor decides.
DEFAULTS: dict[type, DType] = {bool: bool_, int: int64, float: float32, complex: complex64}
INTEGER_RANGES = {t: (int(np.iinfo(t.numpy).min), int(np.iinfo(t.numpy).max)) for t in INTEGERS}

_BY_NUMPY = {dtype.numpy: dtype for dtype in ALL}
_KIND_ORDER = {"bool": 0, "signed": 1, "unsigned": 1, "float": 2, "complex": 3}


def as_dtype(spec: Any) -> DType:
    """The dtype named by one of ours, one of NumPy's, a string or a Python number type."""
    if isinstance(spec, DType):
        return spec
    if isinstance(spec, type) and spec in DEFAULTS:
        return DEFAULTS[spec]
    try:
        if spec is not None:
            return _BY_NUMPY[np.dtype(spec).newbyteorder("=")]
    except (TypeError, KeyError):
        pass
    raise DTypeError(
        f"{spec!r} is not a dtype that a tensor can have",
        hint=f"The dtypes are {', '.join(map(str, ALL))}.",
    )


def real_of(dtype: DType) -> DType:
    """The type of each part of a complex type; any other type is its own."""
    return {complex64: float32, complex128: float64}.get(dtype, dtype)


def complex_of(dtype: DType) -> DType:
    """The narrowest complex type that keeps the precision of a floating type."""
    return complex128 if dtype in (float64, complex128) else complex64


def widened(dtype: DType) -> DType:
    """The type in which arithmetic on `dtype` is done."""
    return float32 if dtype.is_half else dtype


@cache
def promote(a: DType, b: DType) -> DType:
    """The result type of two tensors. An integer never widens a float."""
    if a is b:
        return a
    low, high = sorted((a, b), key=lambda dtype: _KIND_ORDER[dtype.kind])
    if high.is_complex and low.is_inexact:
        return max(high, complex_of(low), key=lambda dtype: dtype.itemsize)
    if _KIND_ORDER[low.kind] < _KIND_ORDER[high.kind]:
        return high
    if a.is_half and b.is_half:
        return float32
    if a.kind == b.kind:
        return max(a, b, key=lambda dtype: dtype.itemsize)
    return as_dtype(np.promote_types(a.numpy, b.numpy))


@cache
def promote_with_scalar(dtype: DType, number_type: type) -> DType:
    """The result type of a tensor and a Python number, which never widens one of its kind."""
    default = DEFAULTS[number_type]
    if _KIND_ORDER[default.kind] <= _KIND_ORDER[dtype.kind]:
        return dtype
    return promote(dtype, default)
