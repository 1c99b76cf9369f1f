"""Layer, group and batch normalisation, which differ in the axes that share their statistics."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from rushlight.array import api as rl
from rushlight.array.networks import primitives as neural
from rushlight.ir.shapes import Axes, Shape
from rushlight.pytorch.operators.registry import Operands, filled, rule
from rushlight.tensors.tensor import Tensor

Optional = Tensor | None
Three = tuple[Tensor, Tensor, Tensor]


def _affine(x: Tensor, weight: Optional, bias: Optional, shape: Shape) -> Tensor:
    x = x if weight is None else x * weight.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


def _standardized(x: Tensor, axes: Axes, eps: float) -> Three:
    """`(x - mean) * rstd`, the mean and the reciprocal of the standard deviation."""
    mean, variance = neural.moments(x, axes)
    rstd = rl.rsqrt(variance + eps)
    return (x - mean) * rstd, mean, rstd


def _gradients(
    grad: Tensor, y: Tensor, rstd: Tensor, weight: Optional, shape: Shape, axes: Axes
) -> Three:
    """Those of the input, the weight and the bias. `y` is standardised along `axes`."""
    inner = _affine(grad, weight, None, shape)
    shift, along = (rl.mean(x, axis=axes, keepdims=True) for x in (inner, inner * y))
    aligned = (*[1] * (y.ndim - len(shape)), *shape)
    shared = tuple([axis for axis, n in enumerate(aligned) if n == 1])
    of_weight, of_bias = (rl.sum(x, axis=shared).reshape(shape) for x in (grad * y, grad))
    return (inner - shift - y * along) * rstd, of_weight, of_bias


@rule("native_layer_norm", Operands.WIDENED)
def _layer_norm(x: Tensor, shape: Shape, weight: Optional, bias: Optional, eps: float) -> Three:
    y, mean, rstd = _standardized(x, tuple(range(-len(shape), 0)), eps)
    return _affine(y, weight, bias, tuple(shape)), mean, rstd


@rule("native_layer_norm_backward", Operands.WIDENED)
def _layer_norm_backward(
    grad: Tensor, x: Tensor, shape: Shape, mean: Tensor, rstd: Tensor, weight: Optional, *_: Any
) -> Three:
    axes = tuple(range(-len(shape), 0))
    return _gradients(grad, (x - mean) * rstd, rstd, weight, tuple(shape), axes)


def _in_groups(x: Tensor, groups: int) -> tuple[Tensor, Shape, Axes]:
    """`(batch, groups, channels, ...)`, the shape of a weight, and the axes of a group."""
    split = groups, x.shape[1] // groups
    grouped = x.reshape((x.shape[0], *split, *x.shape[2:]))
    return grouped, (*split, *[1] * (x.ndim - 2)), tuple(range(2, grouped.ndim))


@rule("native_group_norm", Operands.WIDENED)
def _group_norm(x: Tensor, weight: Optional, bias: Optional, *sizes: Any) -> Three:
    batch, _, _, groups, eps = sizes
    grouped, shape, axes = _in_groups(x, groups)
    y, mean, rstd = _standardized(grouped, axes, eps)
    y = _affine(y, weight, bias, shape).reshape(x.shape)
    return y, mean.reshape((batch, groups)), rstd.reshape((batch, groups))


@rule("native_group_norm_backward", Operands.WIDENED)
def _group_norm_backward(
    grad: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, weight: Optional, *_: Any
) -> Three:
    grouped, shape, axes = _in_groups(x, mean.shape[1])
    mean, rstd = (y.reshape((*mean.shape, *[1] * len(axes))) for y in (mean, rstd))
    y, grad = (grouped - mean) * rstd, grad.reshape(grouped.shape)
    of_x, of_weight, of_bias = _gradients(grad, y, rstd, weight, shape, axes)
    return of_x.reshape(x.shape), of_weight.reshape(x.shape[1:2]), of_bias.reshape(x.shape[1:2])


def _channels(x: Tensor) -> tuple[Shape, Axes]:
    """The shape of a weight, and the axes of a channel."""
    return (x.shape[1], *[1] * (x.ndim - 2)), (0, *range(2, x.ndim))


@rule("_native_batch_norm_legit_no_training", Operands.WIDENED)
def _fixed_batch_norm(
    x: Tensor, weight: Optional, bias: Optional, mean: Tensor, variance: Tensor, _: Any, eps: float
) -> Three:
    scale = _affine(rl.rsqrt(variance + eps), weight, None, mean.shape)
    shift = _affine(-mean * scale, None, bias, mean.shape)
    nothing = filled([0], 0, x.dtype)
    return _affine(x, scale, shift, _channels(x)[0]), nothing, nothing


@rule("_native_batch_norm_legit.no_stats", Operands.WIDENED)
def _batch_norm(
    x: Tensor, weight: Optional, bias: Optional, training: bool, momentum: float, eps: float
) -> Three:
    shape, axes = _channels(x)
    y, mean, rstd = _standardized(x, axes, eps)
    return _affine(y, weight, bias, shape), mean.reshape(shape[:1]), rstd.reshape(shape[:1])


@rule("_native_batch_norm_legit_functional", Operands.WIDENED)
def _tracking_batch_norm(
    x: Tensor, weight: Optional, bias: Optional, mean: Tensor, variance: Tensor, *settings: Any
) -> Sequence[Tensor]:
    """The last two results are the next running statistics."""
    training, momentum, eps = settings
    if not training:
        return *_fixed_batch_norm(x, weight, bias, mean, variance, momentum, eps), mean, variance
    axes = _channels(x)[1]
    count = prod([x.shape[axis] for axis in axes])
    new_mean, new_variance = (y.reshape(mean.shape) for y in neural.moments(x, axes))
    return (
        *_batch_norm(x, weight, bias, *settings),
        mean * (1 - momentum) + new_mean * momentum,
        variance * (1 - momentum) + new_variance * count / (count - 1) * momentum,
    )


@rule("native_batch_norm_backward", Operands.WIDENED)
def _batch_norm_backward(grad: Tensor, x: Tensor, weight: Optional, *rest: Any) -> Three:
    running_mean, running_variance, mean, rstd, training, eps, _ = rest
    if not training:
        mean, rstd = running_mean, rl.rsqrt(running_variance + eps)
    shape, axes = _channels(x)
    y = (x - mean.reshape(shape)) * rstd.reshape(shape)
    of_weight, of_bias = rl.sum(grad * y, axis=axes), rl.sum(grad, axis=axes)
    if training:
        # A channel has one weight, so its two sums also give what passes through the statistics.
        count = prod([x.shape[axis] for axis in axes])
        grad = grad - _affine(y, of_weight / count, of_bias / count, shape)
    return _affine(grad, _affine(rstd, weight, None, rstd.shape), None, shape), of_weight, of_bias


@rule("_weight_norm_interface_backward", Operands.WIDENED)
def _weight_norm_backward(
    grad: Tensor, v: Tensor, gain: Tensor, norms: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    others = tuple([axis for axis in range(v.ndim) if axis != dim % v.ndim])
    along = rl.sum(grad * v, axis=others, keepdims=True)
    norms = norms.reshape(along.shape)
    of_v = gain.reshape(along.shape) / norms * (grad - v * (along / (norms * norms)))
    return of_v, (along / norms).reshape(gain.shape)
