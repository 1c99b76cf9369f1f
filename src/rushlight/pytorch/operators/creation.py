"""New tensors, copies and conversions."""

from __future__ import annotations

from typing import Any

from rushlight.array import api as rl
from rushlight.ir.dtypes import DType, float64, int64
from rushlight.pytorch.operators.registry import as_dtype, filled, positions, rule, rules
from rushlight.tensors.tensor import Tensor


@rule("arange.start_step")
def _arange(start: Any, end: Any, step: Any, dtype: DType) -> Tensor:
    length = rl.arange(start, end, step, device="cpu").shape[0]
    if dtype.is_integer and float in map(type, (start, end, step)):
        raise NotImplementedError("integers between fractions")
    values = positions(length).astype(int64 if dtype.is_integer else float64, copy=False)
    return values if (start, step) == (0, 1) else values * step + start


rules(
    {
        "_to_copy prims.convert_element_type": as_dtype,
        "alias clone lift_fresh lift_fresh_copy": lambda x: x,
        "copy fill": lambda x, source: filled(x.shape, source, x.dtype),
        "_efficientzerotensor empty zeros": lambda size, dtype: filled(size, 0, dtype),
        "empty_permuted empty_strided": lambda size, strides, dtype: filled(size, 0, dtype),
        "full": filled,
        "full_like": lambda x, value, dtype: filled(x.shape, value, dtype),
        "ones": lambda size, dtype: filled(size, 1, dtype),
        "scalar_tensor": lambda value, dtype: filled((), value, dtype),
        "arange.default": lambda end, dtype: _arange(0, end, 1, dtype),
        "arange.start": lambda start, end, dtype: _arange(start, end, 1, dtype),
    }
)
