"""Normalisation layers."""

from __future__ import annotations

from typing import Literal

from rushlight.array import api as rl
from rushlight.array.networks import primitives as neural
from rushlight.ir.dtypes import DType, promote, widened
from rushlight.ir.shapes import normalize_axis
from rushlight.nn import functional as F
from rushlight.onnx.operators.arithmetic import cast_to
from rushlight.onnx.registry import operator
from rushlight.tensors.tensor import Tensor


@operator("BatchNormalization", frozen=(3, 4), most_outputs=1)
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,  # Of no effect outside training.
    spatial: int = 1,
    training_mode: Literal[0] = 0,
) -> Tensor:
    dtype = promote(x.dtype, promote(scale.dtype, mean.dtype))
    mean, variance, scale, bias = (cast_to(v, dtype) for v in (mean, variance, scale, bias))
    batch = cast_to(x if x.ndim > 1 else x[:, None], dtype)
    # MXNet's exporter wrote `spatial=0` beside statistics for whole channels, so the shape decides.
    if not spatial and scale.shape == batch.shape[1:]:
        batch = rl.flatten(batch, 1)
        mean, variance, scale, bias = (rl.flatten(v) for v in (mean, variance, scale, bias))
    y = F.batch_norm(batch, mean, variance, scale, bias, eps=epsilon)
    return cast_to(y, x.dtype).reshape(x.shape)


@operator("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return F.group_norm(x, x.shape[1], scale, bias, epsilon)


@operator("GroupNormalization", since=21)
def group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> Tensor:
    return F.group_norm(x, num_groups, scale, bias, epsilon)


@operator("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: DType = rl.float32,
    output_count: int,
) -> tuple[Tensor, ...]:
    axes = range(normalize_axis("LayerNormalization", axis, x.ndim), x.ndim)
    wide = cast_to(x, promote(x.dtype, stash_type))
    y = cast_to(neural.standardize(wide, axes, epsilon), x.dtype) * scale
    y = y if bias is None else y + bias
    if output_count == 1:
        return (y,)
    mean, variance = neural.moments(wide, axes)
    return y, cast_to(mean, stash_type), cast_to(rl.rsqrt(variance + epsilon), stash_type)


@operator("RMSNormalization")
def rms_norm(
    x: Tensor,
    scale: Tensor,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: DType = rl.float32,
) -> Tensor:
    axes = range(normalize_axis("RMSNormalization", axis, x.ndim), x.ndim)
    wide = cast_to(x, promote(x.dtype, stash_type))
    return cast_to(neural.standardize(wide, axes, epsilon, centered=False), scale.dtype) * scale


@operator("MeanVarianceNormalization")
def standardize(x: Tensor, *, axes: list[int] | None = None, epsilon: float = 1e-9) -> Tensor:
    mean, variance = neural.moments(x, [0, 2, 3] if axes is None else axes or range(x.ndim))
    return (x - mean) / (rl.sqrt(variance) + epsilon)


@operator("LpNormalization")
def unit_norm(x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    total = rl.sum(rl.abs(x) if p == 1 else x * x, axis=axis, keepdims=True)
    total = rl.where(total == 0, 1, total)  # Zeros stay zeros, with a finite gradient.
    return x / (total if p == 1 else rl.sqrt(total))


@operator("LRN")
def local_response_norm(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    padding = ((size - 1) // 2, size // 2)
    squares = rl.moveaxis(rl.square(cast_to(x, widened(x.dtype))), 1, -1)
    nearby = neural.windows(squares, (size,), (1,), (padding,), (1,)).sum(axis=-1)
    return cast_to(x / (bias + alpha / size * rl.moveaxis(nearby, -1, 1)) ** beta, x.dtype)
