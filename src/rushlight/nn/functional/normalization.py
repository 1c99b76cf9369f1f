"""Normalisation. The kinds differ in which axes share their statistics."""

from __future__ import annotations

from collections.abc import Iterable
from math import inf, prod

from rushlight.array import api as rl
from rushlight.array.networks import primitives as neural
from rushlight.compat.options import checked
from rushlight.ir.errors import ShapeError
from rushlight.ir.shapes import Axes, Shape, as_integer
from rushlight.nn.functional.arguments import PerAxis, formula, require_floats, require_shape
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.updates import Update


def as_shape(normalized_shape: PerAxis) -> Shape:
    if isinstance(normalized_shape, tuple):
        return normalized_shape
    if isinstance(normalized_shape, Iterable):
        return tuple(normalized_shape)
    return (as_integer("normalisation", "normalized_shape", normalized_shape),)


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Shape) -> Tensor:
    if weight is not None:
        x = x * weight.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


def _trailing_axes(name: str, input: Tensor, shape: Shape, **vectors: Tensor | None) -> Axes:
    if not shape or input.shape[-len(shape) :] != shape:
        raise ShapeError(
            f"{name} needs an input that ends in its normalized_shape",
            got={"input": input.shape, "normalized_shape": shape},
        )
    require_shape(name, shape, **vectors)
    return tuple(range(-len(shape), 0))


@checked
def layer_norm(
    input: Tensor,
    normalized_shape: PerAxis,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """`(x - mean) / sqrt(var + eps) * weight + bias` over the last axes, `normalized_shape`.

    >>> layer_norm(rl.tensor([[1.0, 5.0]]), 2, eps=0).tolist()
    [[-1.0, 1.0]]
    """
    return _layer_norm(input, as_shape(normalized_shape), weight, bias, eps)


@formula
def _layer_norm(
    input: Tensor, shape: Shape, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    axes = _trailing_axes("layer_norm", input, shape, weight=weight, bias=bias)
    return _affine(neural.standardize(input, axes, eps), weight, bias, shape)


@checked
def rms_norm(
    input: Tensor, normalized_shape: PerAxis, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """`x / sqrt(mean(x**2) + eps) * weight` over the last axes, `normalized_shape`.

    `eps` defaults to the precision of the arithmetic: float32's, or float64's for such an input.
    """
    return _rms_norm(input, as_shape(normalized_shape), weight, eps)


@formula
def _rms_norm(input: Tensor, shape: Shape, weight: Tensor | None, eps: float | None) -> Tensor:
    axes = _trailing_axes("rms_norm", input, shape, weight=weight)
    eps = rl.finfo(input.dtype).eps if eps is None else eps
    return _affine(neural.standardize(input, axes, eps, centered=False), weight, None, shape)


def _channel_shape(name: str, input: Tensor, **vectors: Tensor | None) -> Shape:
    """The shape in which one number for each channel broadcasts against `input`."""
    if input.ndim < 2:
        raise ShapeError(f"{name} needs (batch, channels, ...)", got={"input": input.shape})
    for role, vector in vectors.items():
        if vector is not None and vector.shape != input.shape[1:2]:
            raise ShapeError(
                f"{name} needs a {role} with one element for each channel, on axis 1",
                got={"input": input.shape, role: vector.shape},
            )
    return (input.shape[1], *(1,) * (input.ndim - 2))


@formula
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each group of channels of each example, then scale and shift each channel."""
    channels, *ones = _channel_shape("group_norm", input, weight=weight, bias=bias)
    if num_groups < 1 or channels % num_groups:
        raise ShapeError(
            "group_norm needs channels that divide among its groups",
            got={"input": input.shape, "num_groups": num_groups},
        )
    split = (num_groups, channels // num_groups)
    x = input.reshape((input.shape[0], *split, *input.shape[2:]))
    x = neural.standardize(x, range(2, x.ndim), eps)
    return _affine(x, weight, bias, (*split, *ones)).reshape(input.shape)


def _shared_axes(input: Tensor, across_batch: bool) -> Axes:
    return (*((0,) if across_batch else ()), *range(2, input.ndim))


@formula
def _channel_norm(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, across_batch: bool
) -> Tensor:
    name = "batch_norm" if across_batch else "instance_norm"
    shape = _channel_shape(name, input, weight=weight, bias=bias)
    axes = _shared_axes(input, across_batch)
    if prod(input.shape[axis] for axis in axes) == 1:
        raise ShapeError(
            f"{name} needs more than one value in each channel to take statistics of",
            got={"input": input.shape},
            hint="Call .eval() to predict, or give the loader drop_last=True." * across_batch,
        )
    return _affine(neural.standardize(input, axes, eps), weight, bias, shape)


@formula
def _running_statistics(
    input: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    batches: Tensor | None,
    momentum: float | None,
    across_batch: bool,
) -> tuple[Tensor, ...]:
    """The next values of the buffers. As results of one node, they are computed by one plan."""
    axes = _shared_axes(input, across_batch)
    count = prod(input.shape[axis] for axis in axes)
    mean, variance = (
        x.reshape(-1) if across_batch else x.mean(axis=0).reshape(-1)
        for x in neural.moments(input, axes)
    )
    counter = [] if batches is None else [batches + 1]
    share = 1 / counter[0].astype(input.dtype) if momentum is None else momentum
    return (
        running_mean * (1 - share) + mean * share,
        running_var * (1 - share) + variance * (count / (count - 1)) * share,
        *counter,
    )


@formula
def _fixed_norm(
    input: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Tensor:
    """One product and one sum for each element, which suits a convolution's epilogue."""
    scale = rl.rsqrt(running_var + eps)
    if weight is not None:
        scale = scale * weight
    shift = -running_mean * scale if bias is None else bias - running_mean * scale
    return _affine(input, scale, shift, _channel_shape("batch_norm", input, weight=weight))


@checked
def normalize_channels(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    use_input_stats: bool,
    momentum: float | None,
    eps: float,
    *,
    across_batch: bool,
    batches: Tensor | None = None,
) -> Tensor:
    """`batch_norm` or `instance_norm`. With no `momentum`, all the `batches` weigh the same."""
    name = "batch_norm" if across_batch else "instance_norm"
    vectors = {
        "running_mean": running_mean,
        "running_var": running_var,
        "weight": weight,
        "bias": bias,
    }
    require_floats(name, input, **vectors)
    _channel_shape(name, input, **vectors)
    if across_batch and use_input_stats and eps == 0:
        raise ValueError("batch_norm needs a positive eps in training")
    if running_mean is None or running_var is None:
        if not use_input_stats or running_mean is not running_var:
            raise ValueError(f"{name} needs both running_mean and running_var here")
        return _channel_norm(input, weight, bias, eps, across_batch)
    if not use_input_stats:
        return _fixed_norm(input, running_mean, running_var, weight, bias, eps)
    if momentum is None and batches is None:
        raise ValueError(f"{name} needs a momentum; only the batch norm layers count their batches")
    result = _channel_norm(input, weight, bias, eps, across_batch)
    if input.size:
        buffers = running_mean, running_var, batches
        with rl.no_grad():
            values = _running_statistics(input, *buffers, momentum, across_batch)
        Update([x for x in buffers if x is not None], values).write(with_step=True)
    elif batches is not None:
        Update([batches], [batches + 1]).write(with_step=True)
    return result


@checked
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each channel of `(batch, channels, ...)`, then scale and shift it.

    In `training` it uses the batch's statistics and moves the running ones towards them in place.
    """
    return normalize_channels(
        input, running_mean, running_var, weight, bias, training, momentum, eps, across_batch=True
    )


@checked
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`batch_norm` with separate statistics for each example."""
    statistics = running_mean, running_var
    return normalize_channels(
        input, *statistics, weight, bias, use_input_stats, momentum, eps, across_batch=False
    )


@formula
def normalize(
    input: Tensor, p: float = 2.0, axis: int | tuple[int, ...] = 1, eps: float = 1e-12
) -> Tensor:
    """`x / max(norm(x, p), eps)` along `axis`.

    >>> normalize(rl.tensor([[0.0, 4.0], [0.0, 0.0]])).tolist()
    [[0.0, 1.0], [0.0, 0.0]]
    """
    if not p > 0:
        raise ValueError(f"normalize needs a positive p; got {p}")
    if p == inf:
        norm = rl.max(abs(input), axis=axis, keepdims=True)
    else:
        # Below 1, a power is infinitely steep at 0.
        powers = rl.where(input == 0, 0, abs(input) ** p) if p < 1 else abs(input) ** p
        norm = powers.sum(axis=axis, keepdims=True) ** (1 / p)
    return input / rl.where(norm < eps, eps, norm)


@formula
def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """`x / (k + alpha * mean(x**2)) ** beta`, with the mean over `size` neighbouring channels."""
    if input.ndim < 3:
        raise ShapeError(
            "local_response_norm needs (batch, channels, length, ...)", got={"input": input.shape}
        )
    if size < 1:
        raise ValueError(f"local_response_norm needs a positive size; got {size}")
    if not input.size:
        return input.copy()
    squares, widths = rl.moveaxis(input * input, 1, -1), ((size // 2, (size - 1) // 2),)
    means = neural.windows(squares, (size,), (1,), widths, (1,)).mean(axis=-1)
    return input / (k + alpha * rl.moveaxis(means, -1, 1)) ** beta
