"""Converting values on the host, with the rounding and saturation that `Cast` has everywhere."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.ir import dtypes
from rushlight.ir.dtypes import DType, as_dtype


def convert(x: NDArray[Any], dtype: DType) -> NDArray[Any]:
    source = as_dtype(x.dtype)
    if source is dtype:
        return x
    if source.is_half:
        x = x.astype(np.float32)
    if source.is_float and dtype.is_integer:
        low, high = dtypes.INTEGER_RANGES[dtype]
        wide = x.astype(np.float64)
        inside = np.where((wide > low) & (wide < high), wide, 0).astype(dtype.numpy)
        ends = np.array([low, high], dtype.numpy)
        return np.where(wide <= low, ends[0], np.where(wide >= high, ends[1], inside))
    if dtype is dtypes.bfloat16 and x.dtype != np.float32:
        x = _rounded_to_odd(x.astype(np.float64))
    return x.astype(dtype.numpy)


def _rounded_to_odd(x: NDArray[Any]) -> NDArray[Any]:
    """float32 whose last bit is set if inexact, so that rounding it again rounds only once."""
    near = x.astype(np.float32)
    bits = near.view(np.uint32) - (np.abs(near) > np.abs(x))
    return np.asarray(bits | (near != x), np.uint32).view(np.float32)


def number_as_array(number: Any, dtype: DType) -> NDArray[Any]:
    return (
        convert(np.asarray(number, np.float64), dtype)
        if dtype.is_float
        else np.asarray(number, dtype.numpy)
    )
