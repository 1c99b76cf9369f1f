"""Conversions, and what a tensor or the library says of itself."""

from __future__ import annotations

import math
from collections.abc import Callable
from inspect import isfunction
from typing import Any, TypeAlias

from rushlight.array import api as rl
from rushlight.compat.device import Device
from rushlight.ir.dtypes import DType, as_dtype
from rushlight.tensors.tensor import Tensor

__all__ = [
    "device",
    "get_default_dtype",
    "inference_mode",
    "is_complex",
    "is_floating_point",
    "numel",
]

Conversion: TypeAlias = Callable[[Tensor], Tensor]


def dim(x: Tensor, /) -> int:
    """The number of axes."""
    return x.ndim


def numel(x: Tensor, /) -> int:
    """The number of elements."""
    return math.prod(x.shape)


def element_size(x: Tensor, /) -> int:
    """The bytes of one element."""
    return x.dtype.itemsize


def is_floating_point(x: Tensor, /) -> bool:
    """Whether the dtype is a real floating one."""
    return x.dtype.is_float


def is_complex(x: Tensor, /) -> bool:
    """Whether the dtype is complex."""
    return x.dtype.is_complex


def _conversion(name: str, dtype: DType) -> Conversion:
    def convert(x: Tensor, /) -> Tensor:
        # PyTorch's narrow integers wrap around, where ours saturate.
        is_narrowed = x.dtype.is_float and dtype.is_integer and dtype.itemsize < 4
        return (x.to(rl.int64) if is_narrowed else x).to(dtype)

    convert.__name__ = convert.__qualname__ = name
    convert.__doc__ = f"`x` as {dtype}. It is itself if nothing changes."
    return convert


to_bfloat16: Conversion = _conversion("bfloat16", rl.bfloat16)
to_half: Conversion = _conversion("half", rl.float16)
to_float: Conversion = _conversion("float", rl.float32)
to_double: Conversion = _conversion("double", rl.float64)
to_char: Conversion = _conversion("char", rl.int8)
to_short: Conversion = _conversion("short", rl.int16)
to_int: Conversion = _conversion("int", rl.int32)
to_long: Conversion = _conversion("long", rl.int64)
to_bool: Conversion = _conversion("bool", rl.bool)
to_byte: Conversion = _conversion("byte", rl.uint8)
to_cfloat: Conversion = _conversion("cfloat", rl.complex64)
to_cdouble: Conversion = _conversion("cdouble", rl.complex128)


def to_type(x: Tensor, /, dtype: Any) -> Tensor:
    """`x.to(dtype)`, which may also be a constructor such as `rl.FloatTensor`."""
    return x.to(as_dtype(getattr(dtype, "dtype", dtype) if isfunction(dtype) else dtype))


def type_as(x: Tensor, /, other: Tensor) -> Tensor:
    """`x` with the dtype and device of `other`."""
    return x.to(other.device, other.dtype)


def cpu(x: Tensor, /) -> Tensor:
    """`x.to("cpu")`."""
    return x.to("cpu")


def cuda(x: Tensor, /, *, non_blocking: bool = False) -> Tensor:
    """`x.to("cuda")`."""
    return x.to("cuda")


device = Device


def get_default_dtype() -> DType:
    """The dtype of Python's floats, which is always float32."""
    return rl.float32


def inference_mode(mode: Any = True) -> Any:
    """`rl.no_grad()`, or with `False` `rl.enable_grad()`. It is also a bare decorator."""
    if callable(mode):
        return rl.no_grad()(mode)
    return rl.no_grad() if mode else rl.enable_grad()
