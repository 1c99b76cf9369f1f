"""Weighted means, correlations and histograms."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from rushlight.array.analysis.statistics import cov, mean
from rushlight.array.analysis.statistics import sum as total
from rushlight.array.arguments import AxisLike, require_real
from rushlight.array.creation import promoted_with_lists
from rushlight.compat.options import checked
from rushlight.compat.spellings import spelled
from rushlight.ir.dtypes import float32, float64, int64, real_of, widened
from rushlight.ir.errors import ShapeError
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.host.matrices import as_column, diagonal
from rushlight.ir.ops.host.sorting import SearchSorted
from rushlight.ir.ops.identities import detached
from rushlight.ir.ops.indexing import Scatter
from rushlight.ir.ops.movement import broadcast, narrow, permute, reshape, zeros
from rushlight.ir.ops.pointwise import cast
from rushlight.ir.ops.reductions import Sum
from rushlight.ir.ops.sources import constant
from rushlight.ir.shapes import normalize_axes
from rushlight.lazy.exchange import read, upload
from rushlight.tensors.operands import Operand, node_of, promoted, wrap
from rushlight.tensors.tensor import Tensor

__all__ = ["average", "corrcoef", "histogram"]


class Histogram(NamedTuple):
    hist: Tensor
    bin_edges: Tensor


@spelled
def average(
    a: Operand, axis: AxisLike = None, weights: Any = None, *, keepdims: bool = False
) -> Tensor:
    """`sum(a * weights) / sum(weights)`. The weights have the shape of `a`, or of its `axis`.

    >>> rl.average(rl.tensor([1.0, 5.0]), weights=[3, 1]).item()
    2.0
    """
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    given = promoted_with_lists("average", a, weights, inexact=True)
    x, shares = (cast(node, widened(node.dtype)) for node in given)
    axes = normalize_axes("average", axis, x.ndim)
    if shares.shape != x.shape:
        if shares.shape != tuple(x.shape[each] for each in axes):
            raise ShapeError(
                "average needs weights with the shape of the tensor, or of the axes that it covers",
                got={"a": x.shape, "weights": shares.shape, "axis": axis},
            )
        shares = permute(shares, tuple(axes.index(each) for each in sorted(axes)))
        shares = reshape(shares, tuple(n if i in axes else 1 for i, n in enumerate(x.shape)))
    top, bottom = (total(wrap(node), axes, keepdims=keepdims) for node in (x * shares, shares))
    return wrap(cast(top._node / bottom._node, given[0].dtype))


@checked
def corrcoef(x: Operand, y: Operand | None = None, rowvar: bool = True) -> Tensor:
    """Pearson's correlation between each pair of the variables that `cov` would take."""
    given = promoted("corrcoef", *((x,) if y is None else (x, y)), inexact=True)
    first, *more = (wrap(cast(node, widened(node.dtype))) for node in given)
    moments = cov(first, more[0] if more else None, rowvar)._node
    spread = pw.sqrt(diagonal(moments, 0, 1) if moments.shape else moments)
    result = moments / (as_column(spread) if moments.shape else spread) / spread
    if result.dtype.is_float:
        # Rounding can leave a perfect correlation just beyond 1.
        excess = pw.where(pw.less(1, pw.absolute(result)), result - pw.sign(result), 0)
        result = result - detached(excess)
    return wrap(cast(result, given[0].dtype))


@checked
def histogram(
    a: Operand,
    bins: Any = 10,
    range: tuple[float, float] | None = None,
    density: bool = False,
    weights: Any = None,
) -> Histogram:
    """How many elements, or how much of their `weights`, fall in each bin, and the bins' edges.

    `bins` is a count of equal bins over `range`, the edges, or the name of one of NumPy's rules.
    Only the last bin includes its upper edge. It reads `a` at once.

    >>> rl.histogram(rl.tensor([0.0, 1.0, 1.5, 2.0]), bins=2).hist.tolist()
    [1, 3]
    """
    x = detached(require_real("histogram", node_of("histogram", a)))
    dtype = x.dtype if x.dtype.is_float else float32
    values = cast(reshape(x, (x.size,)), widened(x.dtype) if x.dtype.is_float else float64)
    bounds = np.histogram_bin_edges(read(values), bins, range)
    edges, values = upload(bounds.astype(np.float64), x.device), cast(values, float64)
    count = edges.size - 1
    if count < 1:
        raise ValueError(f"histogram needs at least two edges; got {bounds}")
    if weights is None:
        shares = broadcast(constant(1, int64, x.device), values.shape)
    else:
        shares = promoted_with_lists("histogram", weights, wrap(x))[0]
        if shares.shape != x.shape:
            raise ShapeError(
                "histogram needs one weight for each element",
                got={"a": x.shape, "weights": shares.shape},
            )
        dtype = shares.dtype if shares.dtype.is_inexact else dtype
        shares = cast(shares, widened(shares.dtype) if shares.dtype.is_inexact else int64)
    lows, highs = narrow(edges, 0, 0, count), narrow(edges, 0, 1, count)
    # Place 0 collects whatever lies outside the edges, or is NaN.
    is_counted = pw.less_equal(values, narrow(edges, 0, count, 1))
    places = pw.where(is_counted, SearchSorted("right")(lows, values), 0)
    sums = Scatter(0, "add")(zeros((count + 1,), shares), places, reshape(shares, values.shape))
    sums = narrow(sums, 0, 1, count)
    if density:
        sums = cast(sums, widened(dtype))
        sums = sums / Sum((0,))(sums) / cast(highs - lows, sums.dtype)
    sums = cast(sums, dtype) if sums.dtype.is_inexact else sums
    return Histogram(wrap(sums), wrap(cast(edges, real_of(dtype))))
