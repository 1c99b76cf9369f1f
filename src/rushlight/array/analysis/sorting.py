"""Putting elements in order. NaN counts as the largest, and equal elements keep their order."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

import numpy as np

from rushlight.array.analysis.statistics import node_and_axes
from rushlight.array.arguments import AxisLike, as_integer, require_choice, require_real
from rushlight.array.arrangement.indexing import flattened_unless
from rushlight.array.creation import fill_node
from rushlight.compat.spellings import spelled
from rushlight.ir.dtypes import float32, float64, int64, widened
from rushlight.ir.errors import ShapeError
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.host.sorting import Argsort, Sort
from rushlight.ir.ops.identities import InRange
from rushlight.ir.ops.indexing import Gather
from rushlight.ir.ops.movement import narrow, permute, reshape
from rushlight.ir.ops.pointwise import cast
from rushlight.ir.ops.reductions import Sum
from rushlight.ir.ops.sources import scalar
from rushlight.ir.shapes import collapsed, normalize_axis
from rushlight.tensors.operands import Operand, node_of, wrap
from rushlight.tensors.tensor import Tensor

__all__ = ["argsort", "median", "quantile", "sort", "topk"]

# The methods of `quantile` that pick one element, by how they round its rank.
_RANKS = {"lower": pw.floor, "higher": pw.ceil, "nearest": pw.rint}


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def _order(x: Node, axis: int, descending: bool = False, count: int | None = None) -> Node:
    length = x.shape[axis]
    return InRange(length)(Argsort(axis, bool(descending), length if count is None else count)(x))


@spelled
def argsort(
    x: Operand, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """The indices that sort `x` along `axis`. The sort is stable even if that is not asked for."""
    node, axis = flattened_unless("argsort", require_real("argsort", node_of("argsort", x)), axis)
    return wrap(_order(node, axis, descending))


@spelled
def sort(
    x: Operand, /, *, axis: int | None = -1, descending: bool = False, stable: bool = True
) -> Tensor:
    """A copy of `x`, sorted along `axis`.

    >>> rl.sort(rl.tensor([3, 1, 2]), descending=True).tolist()
    [3, 2, 1]
    """
    node, axis = flattened_unless("sort", require_real("sort", node_of("sort", x)), axis)
    return wrap(Sort(axis, bool(descending))(node))


@spelled
def topk(x: Operand, /, k: int, axis: int = -1, largest: bool = True, sorted: bool = True) -> TopK:
    """The `k` largest elements along `axis`, or the smallest, and their indices, always in order.

    >>> values, indices = rl.topk(rl.tensor([3, 9, 5]), 2)
    >>> values.tolist(), indices.tolist()
    ([9, 5], [1, 2])
    """
    node, k = require_real("topk", node_of("topk", x)), as_integer("topk", "k", k)
    axis = normalize_axis("topk", axis, node.ndim)
    if not 0 <= k <= node.shape[axis]:
        raise ShapeError(
            "topk needs k between 0 and the length of the axis",
            got={"k": k, "shape": node.shape, "axis": axis},
        )
    indices = wrap(_order(node, axis, largest, k))
    return TopK(wrap(Gather(axis)(node, indices._node)), indices)


def quantiles(
    operation: str,
    x: Operand,
    q: Any,
    axis: AxisLike,
    method: str,
    keepdims: bool,
    skips_nan: bool = False,
) -> Tensor:
    require_choice(operation, "method", method, ("linear", "midpoint", *_RANKS))
    _require_fractions(operation, q)
    node, axes = node_and_axes(operation, x, axis)
    dtype = require_real(operation, node).dtype if node.dtype.is_inexact else float32
    kept = [each for each in range(node.ndim) if each not in axes]
    lengths = tuple(node.shape[each] for each in kept)
    count = prod(node.shape[each] for each in axes)
    if count == 0:
        raise ShapeError(
            f"{operation} needs at least one element", got={"shape": node.shape, "axis": axis}
        )
    columns = Sort(0, False)(reshape(permute(node, (*axes, *kept)), (count, prod(lengths))))

    def at(ranks: Node) -> Node:
        return cast(Gather(0)(columns, cast(ranks, int64)), widened(dtype))

    fractions = fill_node(operation, q, float64, node.device)
    if skips_nan:
        # NaNs sort last, so they only shorten their column.
        top = pw.maximum(Sum((0,))(cast(pw.equal(columns, columns), float64)) - 1, 0)
    else:
        top = scalar(count - 1.0, float64, node.device)
    rank = reshape(fractions, (fractions.size, 1)) * top
    if method in _RANKS:
        result = at(_RANKS[method](rank))
    else:
        low, high = at(pw.floor(rank)), at(pw.ceil(rank))
        share = (
            rank - pw.floor(rank) if method == "linear" else (pw.ceil(rank) - pw.floor(rank)) / 2
        )
        share = cast(share, low.dtype)
        # Weighing both ends cannot overflow, and `scale` keeps an unused infinity out.
        result = pw.scale(1 - share, low) + pw.scale(share, high)
        # Rounding must not move a value that lies between equal ends.
        result = pw.where(pw.equal(low, high) & pw.not_equal(result, low), low, result)
    if node.dtype.is_float and not skips_nan:
        largest = cast(narrow(columns, 0, count - 1, 1), result.dtype)
        result = pw.where(pw.not_equal(largest, largest), largest, result)
    shape = collapsed(node.shape, axes) if keepdims else lengths
    return wrap(reshape(cast(result, dtype), fractions.shape + shape))


@spelled
def quantile(
    x: Operand,
    /,
    q: Any,
    axis: AxisLike = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Tensor:
    """The value below which the fraction `q` of the elements lie. The axes of `q` come first.

    Between two elements, `method` is "linear", "midpoint", "lower", "higher" or "nearest".

    >>> rl.quantile(rl.tensor([0.0, 4.0, 8.0]), [0.25, 1.0]).tolist()
    [2.0, 8.0]
    """
    return quantiles("quantile", x, q, axis, method, keepdims)


def _require_fractions(operation: str, q: Any) -> None:
    fractions = q.numpy() if isinstance(q, Tensor) else np.asarray(q)
    if not ((fractions >= 0) & (fractions <= 1)).all():
        raise ValueError(f"{operation} needs q between 0 and 1; got {fractions}")


@spelled
def median(x: Operand, /, *, axis: AxisLike = None, keepdims: bool = False) -> Tensor:
    """The middle element, or the mean of the middle two. NaN wins."""
    return quantiles("median", x, 0.5, axis, "linear", keepdims)
