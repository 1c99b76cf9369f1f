"""Linear quantisation to 8-bit and 16-bit integers."""

from __future__ import annotations

from rushlight.array import api as rl
from rushlight.array.arrangement.manipulation import narrowed
from rushlight.ir.dtypes import DType, widened
from rushlight.ir.shapes import normalize_axis, with_extent
from rushlight.onnx.operators.arithmetic import cast_to
from rushlight.onnx.registry import operator
from rushlight.tensors.tensor import Tensor


def _spread(values: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """Scales or zero points of the whole tensor, of each slice or of each block, to suit `x`."""
    if values.size == 1:
        return values.reshape(())
    axis = normalize_axis("quantisation", axis, x.ndim)
    if block_size:
        return narrowed(rl.repeat(values, block_size, axis=axis), axis, 0, x.shape[axis])
    return values.reshape(with_extent((1,) * x.ndim, axis, x.shape[axis]))


@operator("QuantizeLinear", frozen=(1,))
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType = rl.uint8,
    saturate: int = 1,  # Integers always do.
) -> Tensor:
    levels = rl.round(cast_to(x, scale.dtype) / _spread(scale, x, axis, block_size))
    levels = cast_to(levels, widened(levels.dtype))
    if zero is None:
        return cast_to(levels, output_dtype)
    return cast_to(levels + _spread(zero, x, axis, block_size), zero.dtype)


@operator("DequantizeLinear", frozen=(1,))
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
) -> Tensor:
    levels = cast_to(
        _centered(x, None if zero is None else _spread(zero, x, axis, block_size)), rl.float32
    )
    return cast_to(levels * _spread(scale, x, axis, block_size), output_dtype or scale.dtype)


@operator("DynamicQuantizeLinear")
def quantize_to_fit(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = rl.minimum(rl.min(x), 0.0), rl.maximum(rl.max(x), 0.0)
    scale = rl.where(high == low, 1.0, (high - low) / rl.iinfo(rl.uint8).max)
    zero = cast_to(rl.round(-low / scale), rl.uint8)
    return quantize(x, scale, zero), scale, zero


def _centered(x: Tensor, zero: Tensor | None) -> Tensor:
    return cast_to(x, rl.int32) if zero is None else cast_to(x, rl.int32) - cast_to(zero, rl.int32)
