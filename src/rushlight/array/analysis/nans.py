"""Statistics that skip NaN. A skipped element gets a zero gradient, and no warning is given."""

from __future__ import annotations

import math
from typing import Any

from rushlight.array.analysis import statistics
from rushlight.array.analysis.sorting import quantiles
from rushlight.array.analysis.statistics import like_half, node_and_axes, reduced, squared_size
from rushlight.array.arguments import AxisLike, require_real
from rushlight.compat.spellings import spelled
from rushlight.ir.dtypes import float32, int64, real_of, widened
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.pointwise import cast
from rushlight.ir.ops.reductions import Extremum, Max, Min, Sum
from rushlight.ir.ops.sources import scalar
from rushlight.ir.shapes import Axes
from rushlight.tensors.operands import Operand, node_of, wrap
from rushlight.tensors.tensor import Tensor

__all__ = ["nanmax", "nanmean", "nanmedian", "nanmin", "nanquantile", "nanstd", "nansum", "nanvar"]


def _total(x: Node, axes: Axes) -> Node:
    return Sum(axes)(x) if axes else x


def _wide(x: Node) -> Node:
    return cast(x, widened(x.dtype) if x.dtype.is_inexact else float32)


def _mean(values: Node, known: Node, axes: Axes, correction: float = 0) -> Node:
    count = cast(_total(cast(known, int64), axes), real_of(values.dtype))
    count = count - scalar(float(correction), count.dtype, count.device)
    mean = _total(pw.where(known, values, 0), axes) / cast(count, values.dtype)
    return pw.where(pw.less(0, count), mean, math.nan)


def _variance(x: Node, axes: Axes, correction: float) -> Node:
    x, known = _wide(x), pw.equal(x, x)
    gaps = pw.where(known, x - _mean(x, known, axes), 0)
    return _mean(squared_size(gaps), known, axes, correction)


def _extreme(
    operation: str, kind: type[Extremum], x: Operand, axis: AxisLike, keepdims: bool
) -> Tensor:
    node, axes = node_and_axes(operation, x, axis)
    if axes and require_real(operation, node).dtype.is_float:
        known = pw.equal(node, node)
        found = kind(axes)(pw.where(known, node, -math.inf if kind is Max else math.inf))
        return reduced(pw.where(Max(axes)(known), found, math.nan), axes, keepdims)
    return reduced(kind(axes)(node) if axes else node, axes, keepdims)


@spelled
def nansum(
    x: Operand, /, axis: AxisLike = None, *, dtype: Any = None, keepdims: bool = False
) -> Tensor:
    """`sum` with each NaN taken as 0."""
    node = node_of("nansum", x)
    known = pw.where(pw.equal(node, node), node, 0)
    return statistics.sum(wrap(known), axis, dtype=dtype, keepdims=keepdims)


@spelled
def nanmean(x: Operand, /, axis: AxisLike = None, *, keepdims: bool = False) -> Tensor:
    """The mean of the elements that are not NaN, or NaN if there are none.

    >>> rl.nanmean(rl.tensor([1.0, rl.nan, 4.0])).item()
    2.5
    """
    node, axes = node_and_axes("nanmean", x, axis)
    return reduced(like_half(_mean(_wide(node), pw.equal(node, node), axes), node), axes, keepdims)


@spelled
def nanvar(
    x: Operand, /, axis: AxisLike = None, *, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """`var` of the elements that are not NaN, or NaN if they number `correction` or fewer."""
    node, axes = node_and_axes("nanvar", x, axis)
    return reduced(like_half(_variance(node, axes, correction), node), axes, keepdims)


@spelled
def nanstd(
    x: Operand, /, axis: AxisLike = None, *, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """`sqrt(nanvar(x))`."""
    node, axes = node_and_axes("nanstd", x, axis)
    deviation = statistics.deviation_of(_variance(node, axes, correction))
    return reduced(like_half(deviation, node), axes, keepdims)


@spelled
def nanmax(x: Operand, /, axis: AxisLike = None, *, keepdims: bool = False) -> Tensor:
    """The largest element that is not NaN, or NaN if all are."""
    return _extreme("nanmax", Max, x, axis, keepdims)


@spelled
def nanmin(x: Operand, /, axis: AxisLike = None, *, keepdims: bool = False) -> Tensor:
    """The smallest element that is not NaN, or NaN if all are."""
    return _extreme("nanmin", Min, x, axis, keepdims)


@spelled
def nanquantile(
    x: Operand, /, q: Any, axis: AxisLike = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """`quantile` of the elements that are not NaN, or NaN if all are."""
    return quantiles("nanquantile", x, q, axis, method, keepdims, skips_nan=True)


@spelled
def nanmedian(x: Operand, /, axis: AxisLike = None, *, keepdims: bool = False) -> Tensor:
    """`median` of the elements that are not NaN, or NaN if all are."""
    return quantiles("nanmedian", x, 0.5, axis, "linear", keepdims, skips_nan=True)
