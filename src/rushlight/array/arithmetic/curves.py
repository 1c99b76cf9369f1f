"""Curves that are given by samples or coefficients. Small operands may be lists."""

from __future__ import annotations

from typing import Any

from rushlight.array.analysis.searching import where
from rushlight.array.analysis.statistics import reduced
from rushlight.array.arguments import AxisLike, require_choice, require_real
from rushlight.array.arithmetic.products import vecdot
from rushlight.array.arrangement.indexing import along
from rushlight.array.arrangement.manipulation import concat, joined
from rushlight.array.creation import fill_node, ones_like, promoted_with_lists
from rushlight.compat.spellings import spelled
from rushlight.ir.dtypes import bool_, widened
from rushlight.ir.errors import ShapeError
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.convolutions import Convolution
from rushlight.ir.ops.host.sorting import SearchSorted
from rushlight.ir.ops.identities import detached, revalue
from rushlight.ir.ops.indexing import Gather
from rushlight.ir.ops.movement import broadcast, narrow, pad, reshape, zeros
from rushlight.ir.ops.pointwise import cast
from rushlight.ir.ops.reductions import Sum
from rushlight.ir.ops.windows import Windows
from rushlight.ir.shapes import normalize_axes, normalize_axis
from rushlight.tensors.operands import Operand, wrap
from rushlight.tensors.tensor import Tensor

__all__ = ["convolve", "gradient", "interp", "polyval", "trapezoid"]


def _wide(x: Node) -> Node:
    return cast(x, widened(x.dtype))


def _neighbours(x: Node, axis: int, distance: int = 1) -> tuple[Node, Node]:
    """Each element that has one `distance` further along `axis`, and that one."""
    length = max(x.shape[axis] - distance, 0)
    return narrow(x, axis, 0, length), narrow(x, axis, distance if length else 0, length)


def _steps(x: Node, axis: int, distance: int = 1) -> Node:
    before, after = _neighbours(x, axis, distance)
    return after - before


def _gaps(operation: str, points: Node, values: Node, axis: int) -> Node:
    """The distances between a vector of points, laid along `axis` of the values at them."""
    if points.shape != (values.shape[axis],):
        raise ShapeError(
            f"{operation} needs one coordinate for each sample on axis {axis}",
            got={"samples": values.shape, "coordinates": points.shape},
        )
    return along(_steps(points, 0), axis, values.ndim)


def interp(
    x: Any, xp: Any, fp: Any, left: Operand | None = None, right: Operand | None = None
) -> Tensor:
    """The broken line through the points `(xp, fp)`, at `x`. `xp` must increase.

    Beyond its ends it is `left` and `right`, by default the first and the last of `fp`.

    >>> rl.interp(rl.tensor([-1.0, 0.5, 2.0]), [0, 1, 3], [0, 10, 0]).tolist()
    [0.0, 5.0, 5.0]
    """
    given = promoted_with_lists("interp", x, xp, fp, inexact=True)
    wanted, knots, heights = (_wide(require_real("interp", node)) for node in given)
    if knots.ndim != 1 or knots.shape != heights.shape or knots.size == 0:
        raise ShapeError(
            "interp needs two vectors of one length, with at least one point",
            got={"xp": knots.shape, "fp": heights.shape},
        )
    at, last = reshape(wanted, (wanted.size,)), knots.size - 1
    place = SearchSorted("right")(knots, at)
    low, high = pw.maximum(place - 1, 0), pw.minimum(place, last)
    x0, x1, y0, y1 = (Gather(0)(row, i) for row in (knots, heights) for i in (low, high))
    # `scale` gives a knot its own height, even beside an infinite one.
    result = pw.where(pw.less(low, high), y0 + pw.scale(at - x0, (y1 - y0) / (x1 - x0)), y0)
    for fill, is_outside in ((left, pw.less(at, x0)), (right, pw.less(x1, at))):
        if fill is not None:
            result = pw.where(is_outside, fill_node("interp", fill, at.dtype, at.device), result)
    result = pw.where(pw.equal(at, at), result, at)
    return wrap(cast(reshape(result, wanted.shape), given[0].dtype))


@spelled
def trapezoid(y: Any, x: Any = None, dx: Operand = 1.0, axis: int = -1) -> Tensor:
    """The integral along `axis` of the samples `y`, taken at `x` or else `dx` apart.

    >>> rl.trapezoid(rl.tensor([0.0, 2.0, 2.0]), dx=0.5).item()
    1.5
    """
    given = promoted_with_lists("trapezoid", y, dx if x is None else x, inexact=True)
    values, widths = map(_wide, given)
    axis = normalize_axis("trapezoid", axis, values.ndim)
    if x is not None and widths.ndim == values.ndim > 1:
        widths = _steps(widths, axis)
    elif x is not None:
        widths = _gaps("trapezoid", widths, values, axis)
    before, after = _neighbours(values, axis)
    area = Sum((axis,))(widths * (before + after)) / 2
    return reduced(cast(area, given[0].dtype), (axis,), keepdims=False)


@spelled
def gradient(
    f: Any, *spacing: Any, axis: AxisLike = None, edge_order: int = 1
) -> Tensor | tuple[Tensor, ...]:
    """The slopes of the samples `f` by finite differences: one tensor for each `axis`.

    Each `spacing` is a distance, or the coordinates along an axis. The slopes are accurate to
    second order, and at the ends to `edge_order`. To differentiate a function, use `rl.grad`.

    >>> rl.gradient(rl.tensor([0.0, 1.0, 4.0, 9.0])).tolist()
    [1.0, 2.0, 4.0, 5.0]
    """
    samples, *spacings = promoted_with_lists("gradient", f, *(spacing or (1,)), inexact=True)
    axes = normalize_axes("gradient", axis, samples.ndim)
    if len(spacings) == 1 and not spacings[0].shape:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise ShapeError(
            "gradient needs one distance, or a spacing for each axis",
            got={"spacings": len(spacings), "axes": axes},
        )
    if edge_order not in (1, 2) or any(samples.shape[each] <= edge_order for each in axes):
        raise ShapeError(
            "gradient needs an edge_order of 1 or 2, and more samples than that on each axis",
            got={"edge_order": edge_order, "shape": samples.shape},
        )
    slopes = tuple(
        wrap(cast(_slopes(_wide(samples), _wide(gap), each, edge_order), samples.dtype))
        for gap, each in zip(spacings, axes, strict=True)
    )
    return slopes[0] if len(slopes) == 1 else slopes


def _slopes(values: Node, spacing: Node, axis: int, edge_order: int) -> Node:
    gaps = _gaps("gradient", spacing, values, axis) if spacing.shape else spacing
    chords = _steps(values, axis) / gaps
    if spacing.shape:
        (back, ahead), (behind, beyond) = _neighbours(chords, axis), _neighbours(gaps, axis)
        inner = (beyond * back + behind * ahead) / (behind + beyond)
    else:
        inner = _steps(values, axis, 2) / (gaps * 2)

    def end(is_last: bool) -> Node:
        chord = narrow(chords, axis, is_last * (chords.shape[axis] - 1), 1)
        if edge_order == 1:
            return chord
        # A parabola's slope at the middle of a chord is the chord's, and changes linearly.
        return chord * 2 - narrow(inner, axis, is_last * (inner.shape[axis] - 1), 1)

    return joined([end(False), inner, end(True)], axis)


def convolve(a: Any, v: Any, mode: str = "full") -> Tensor:
    """`out[n] = sum(a[m] * v[n - m])` for two vectors, with zeros beyond their ends.

    `"full"` gives every overlap, `"same"` as many as the longer one has elements, and `"valid"`
    only the complete ones.

    >>> rl.convolve(rl.tensor([1, 2, 3]), [1, 10]).tolist()
    [1, 12, 23, 30]
    """
    require_choice("convolve", "mode", mode, ("full", "same", "valid"))
    given = promoted_with_lists("convolve", a, v)
    if any(node.ndim > 1 or node.size == 0 for node in given):
        raise ShapeError(
            "convolve needs two vectors that are not empty",
            got={"a": given[0].shape, "v": given[1].shape},
            hint="For images and batches, see nn.functional.conv1d and conv2d.",
        )
    short, long = sorted((reshape(node, (node.size,)) for node in given), key=lambda n: n.size)
    reach = short.size - 1
    ends = {"full": (reach, reach), "same": (reach - reach // 2, reach // 2), "valid": (0, 0)}
    before, after = ends[mode]
    taps = wrap(short)[::-1]

    def windows(x: Tensor) -> Tensor:
        return wrap(Windows(short.shape, (1,), (1,))(pad(x._node, [(before, after)])))

    # An infinite tap times a padded zero would be NaN, so the ends leave such taps out.
    rows, is_inside = windows(wrap(long)), windows(ones_like(wrap(long), dtype=bool_))
    stop, weights = len(rows) - after, taps.conj()
    head, tail = (
        vecdot(where(is_inside[end], weights, False), rows[end])
        for end in (slice(before), slice(stop, None))
    )
    result = concat([head, vecdot(weights, rows[before:stop]), tail])
    if not long.dtype.is_float:
        return result
    # The gradient of windows would be one kernel for each of their elements.
    slide = Convolution((1,), ((before, after),), (1,), 1)
    same = slide(reshape(long, (1, 1, long.size)), taps[None, None]._node)
    return wrap(revalue(detached(result._node), reshape(same, result.shape)))


def polyval(p: Any, x: Any) -> Tensor:
    """The polynomial with coefficients `p`, highest power first, at `x`.

    >>> rl.polyval([2, 0, 1], rl.tensor([1, 3])).tolist()
    [3, 19]
    """
    coefficients, at = promoted_with_lists("polyval", p, x)
    if coefficients.ndim != 1:
        raise ShapeError("polyval needs a vector of coefficients", got={"p": coefficients.shape})
    terms = [reshape(narrow(_wide(coefficients), 0, i, 1), ()) for i in range(coefficients.size)]
    result = broadcast(terms[0], at.shape) if terms else zeros(at.shape, at)
    for term in terms[1:]:
        result = result * _wide(at) + term
    return wrap(cast(result, at.dtype))
