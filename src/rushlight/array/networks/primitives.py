"""The primitives that neural networks are made of, as functions of tensors.

They take floating tensors of one dtype and device, and arguments that are already spelled out for
each axis. `nn.functional` is the checked, convenient face of them.
"""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.array.arguments import required
from rushlight.array.arrangement.bounds import known_range
from rushlight.array.networks.autocast import precision_for
from rushlight.ir.dtypes import DType, int64
from rushlight.ir.modes import active_trace
from rushlight.ir.node import Node
from rushlight.ir.ops import movement
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.checks import CheckLabels
from rushlight.ir.ops.composites import normalization
from rushlight.ir.ops.composites.linear import Linear
from rushlight.ir.ops.composites.split import Split
from rushlight.ir.ops.convolutions import Convolution, TransposedConvolution
from rushlight.ir.ops.indexing import Gather
from rushlight.ir.ops.reductions import FirstMax
from rushlight.ir.ops.windows import Fold, Windows
from rushlight.ir.shapes import Axes, Shape, normalize_axes
from rushlight.ir.tracer import substitutable
from rushlight.lazy.exchange import read
from rushlight.tensors.operands import wrap
from rushlight.tensors.tensor import Tensor

# `(before, after)` for each spatial axis.
Padding = tuple[tuple[int, int], ...]
AxisLike = int | Sequence[int]


def relu(x: Tensor) -> Tensor:
    """`max(x, 0)`, with no gradient at 0."""
    return wrap(pw.relu(x._node))


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`x @ weight.T + bias`: `(..., k), (n, k), (n,) -> (..., n)`."""
    op = Linear(precision_for(node := x._node))
    return wrap(op(node, weight._node) if bias is None else op(node, weight._node, bias._node))


def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Shape,
    padding: Padding,
    dilation: Shape,
    groups: int,
) -> Tensor:
    """`(n, c, *lengths), (f, c / groups, *size), (f,) -> (n, f, *counts)`."""
    op = Convolution(stride, padding, dilation, groups, _precision_for_filters(weight, groups))
    return _biased(op(x._node, weight._node), bias)


@substitutable
def transposed_convolution(
    y: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Shape,
    padding: Padding,
    dilation: Shape,
    groups: int,
    lengths: Shape,
) -> Tensor:
    """`(n, f, *counts), (f, c / groups, *size), (c,) -> (n, c, *lengths)`."""
    forward = Convolution(stride, padding, dilation, groups, _precision_for_filters(weight, groups))
    return _biased(TransposedConvolution(forward, lengths)(y._node, weight._node), bias)


def _precision_for_filters(weight: Tensor, groups: int) -> DType | None:
    """A depthwise convolution waits for memory, so rounding would gain it nothing."""
    return None if groups > 1 and weight.shape[1] == 1 else precision_for(weight._node)


def _biased(y: Node, bias: Tensor | None) -> Tensor:
    if bias is not None:
        y = y + movement.reshape(bias._node, (y.shape[1], *(1,) * (len(y.shape) - 2)))
    return wrap(y)


def windows(
    x: Tensor, size: Shape, stride: Shape, padding: Padding, dilation: Shape, fill: float = 0
) -> Tensor:
    """`(..., *lengths) -> (..., *counts, *size)`: the sliding windows of `x` padded with `fill`."""
    return wrap(Windows(size, stride, dilation)(movement.pad(x._node, padding, fill)))


def fold(x: Tensor, lengths: Shape, stride: Shape, padding: Padding, dilation: Shape) -> Tensor:
    """`(..., *counts, *size) -> (..., *lengths)`: the transpose of `windows`. Overlaps add up."""
    padded = tuple(n + sum(width) for n, width in zip(lengths, padding, strict=True))
    whole = Fold(Windows(x.shape[-len(lengths) :], stride, dilation), padded)(x._node)
    return wrap(movement.pad(whole, [(-before, -after) for before, after in padding]))


def pieces(x: Tensor, count: int, axis: int) -> tuple[Tensor, ...]:
    """`count` equal slices of `axis`. They are not views, and so have a cheaper gradient."""
    if count == 1:
        return (x,)
    return tuple(map(wrap, Split(axis % x.ndim, count).results(x._node)))


def take_clipped(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """`take_along_axis` with int64 indices clipped into range, so that none needs checking."""
    clipped = pw.minimum(pw.maximum(indices._node, 0), x.shape[axis] - 1)
    return wrap(Gather(axis % x.ndim)(x._node, clipped))


def check_labels(labels: Tensor, classes: int, ignored: int) -> Tensor:
    """Integer `labels` as int64, or an `IndexError` unless each is a class or is `ignored`."""
    node = labels._node
    least, most = known_range(node)
    if least < 0 or most >= classes:
        check = CheckLabels(0, classes, (classes, "classes"), ignored)
        if active_trace.get() is None:
            check.compute(read(node))
        else:
            node = check(node)
    return wrap(pw.cast(node, int64))


def provided(holds: Tensor, rule: str, value: Tensor) -> Tensor:
    """`value`, or a `ValueError` that states `rule` unless `holds`, of its shape, is all true."""
    return wrap(required(holds._node, rule, value._node))


def first_max(x: Tensor, axis: AxisLike) -> Tensor:
    """The maximum along `axis`, whose whole gradient goes to the first winner."""
    axes = _axes("max", x, axis)
    kept = tuple(extent for position, extent in enumerate(x.shape) if position not in axes)
    return wrap(movement.reshape(FirstMax(axes)(x._node), kept))


def softmax(x: Tensor, axis: AxisLike) -> Tensor:
    """`exp(x) / sum(exp(x))` along `axis`."""
    return wrap(normalization.Softmax(_axes("softmax", x, axis))(x._node))


def log_softmax(x: Tensor, axis: AxisLike) -> Tensor:
    """`x - log(sum(exp(x)))` along `axis`."""
    return wrap(normalization.LogSoftmax(_axes("log_softmax", x, axis))(x._node))


def standardize(x: Tensor, axis: AxisLike, eps: float, *, centered: bool = True) -> Tensor:
    """`d / sqrt(mean(d**2) + eps)` along `axis`, for `d = x - mean(x)` if `centered`, else `x`."""
    axes = _axes("standardize", x, axis)
    return wrap(normalization.Standardize(axes, float(eps), centered)(x._node))


def moments(x: Tensor, axis: AxisLike) -> tuple[Tensor, Tensor]:
    """The mean and the variance that `standardize` uses, which a plan with both computes once."""
    mean, variance = normalization.moments(x._node, _axes("moments", x, axis))
    return wrap(mean), wrap(variance)


def _axes(operation: str, x: Tensor, axis: AxisLike) -> Axes:
    return tuple(sorted(normalize_axes(operation, axis, x.ndim)))
