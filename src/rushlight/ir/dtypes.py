"""Element types and how they combine."""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any, Literal

import numpy as np

from rushlight.ir.errors import DTypeError

Kind = Literal["bool", "signed", "unsigned", "float", "complex"]
Number = bool | int | float | complex


class DType:
    """An element type. There is one object for each, so the engine compares them with `is`.

    It equals whatever names it as a `dtype=`, and hashes as NumPy's dtype for it does.
    """

    # `__hash__` is a slot that holds a built-in, so hashing a plan's key runs no Python.
    __slots__ = (
        "__hash__",
        "_numpy",
        "is_complex",
        "is_float",
        "is_integer",
        "itemsize",
        "kind",
        "name",
    )

    def __init__(self, name: str, kind: Kind, itemsize: int) -> None:
        self.name, self.kind, self.itemsize = name, kind, itemsize
        self._numpy: np.dtype[Any] | None = None
        self.is_integer = kind in ("signed", "unsigned")
        self.is_float = kind == "float"
        self.is_complex = kind == "complex"
        # NumPy has no bfloat16 until a slow import.
        code = hash(name if name == "bfloat16" else self.numpy)
        self.__hash__ = code.__index__  # type: ignore[method-assign]

    @property
    def numpy(self) -> np.dtype[Any]:
        """NumPy's dtype for it."""
        if self._numpy is None:
            # It teaches NumPy bfloat16, but takes longer to import than all the rest.
            if self.name == "bfloat16":
                import_module("ml_dtypes")
            self._numpy = np.dtype(self.name)
        return self._numpy

    @property
    def bits(self) -> int:
        return 8 * self.itemsize

    @property
    def is_floating_point(self) -> bool:
        """PyTorch's name for `is_float`."""
        return self.is_float

    @property
    def is_inexact(self) -> bool:
        """Whether this is a real or a complex floating type."""
        return self.is_float or self.is_complex

    @property
    def is_half(self) -> bool:
        """Whether this is a 16-bit float, whose arithmetic is float32's, rounded."""
        return self.is_float and self.itemsize == 2

    def __eq__(self, other: object) -> bool:
        if isinstance(other, DType):
            return self is other
        if not isinstance(other, str | type | np.dtype):
            return NotImplemented
        try:
            return as_dtype(other) is self
        except DTypeError:
            return False

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


bool_ = DType("bool", "bool", 1)
int8 = DType("int8", "signed", 1)
int16 = DType("int16", "signed", 2)
int32 = DType("int32", "signed", 4)
int64 = DType("int64", "signed", 8)
uint8 = DType("uint8", "unsigned", 1)
uint16 = DType("uint16", "unsigned", 2)
uint32 = DType("uint32", "unsigned", 4)
uint64 = DType("uint64", "unsigned", 8)
float16 = DType("float16", "float", 2)
bfloat16 = DType("bfloat16", "float", 2)
float32 = DType("float32", "float", 4)
float64 = DType("float64", "float", 8)
complex64 = DType("complex64", "complex", 8)
complex128 = DType("complex128", "complex", 16)

INTEGERS = (int8, int16, int32, int64, uint8, uint16, uint32, uint64)
FLOATS = (float16, bfloat16, float32, float64)
REAL = (bool_, *INTEGERS, *FLOATS)
ALL = (*REAL, complex64, complex128)

# The dtype that each kind of Python number takes when no tensor decides.
DEFAULTS: dict[type, DType] = {bool: bool_, int: int64, float: float32, complex: complex64}
INTEGER_RANGES = {t: (int(np.iinfo(t.numpy).min), int(np.iinfo(t.numpy).max)) for t in INTEGERS}

_BY_NUMPY = {dtype.numpy: dtype for dtype in ALL if dtype is not bfloat16}
_KIND_ORDER = {"bool": 0, "signed": 1, "unsigned": 1, "float": 2, "complex": 3}


def as_dtype(spec: Any) -> DType:
    """The dtype named by one of ours, one of NumPy's, a string or a Python number type."""
    if isinstance(spec, DType):
        return spec
    if isinstance(spec, np.dtype) and spec in _BY_NUMPY:
        return _BY_NUMPY[spec]
    if isinstance(spec, type) and spec in DEFAULTS:
        return DEFAULTS[spec]
    if isinstance(spec, str) and spec == bfloat16.name:
        return bfloat16
    if spec is not None:
        with suppress(TypeError, ValueError, SyntaxError):
            given = np.dtype(spec).newbyteorder("=")
            if given in _BY_NUMPY:
                return _BY_NUMPY[given]
            if given.name == bfloat16.name:
                return bfloat16
    raise DTypeError(
        f"{spec!r} is not a dtype that a tensor can have",
        hint=f"The dtypes are {', '.join(map(str, ALL))}.",
    )


def real_of(dtype: DType) -> DType:
    """The type of each part of a complex type; any other type is its own."""
    return {complex64: float32, complex128: float64}.get(dtype, dtype)


def complex_of(dtype: DType) -> DType:
    """The narrowest complex type that keeps the precision of a floating type."""
    return complex128 if dtype is float64 or dtype is complex128 else complex64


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


def holds(wide: DType, narrow: DType) -> bool:
    """Whether `wide` is of the same sort as `narrow`, and has each of its values."""
    if wide.is_integer and narrow.is_integer:
        (low, high), (least, most) = INTEGER_RANGES[wide], INTEGER_RANGES[narrow]
        return low <= least and most <= high
    return wide is narrow or (wide is float32 and narrow.is_half)
