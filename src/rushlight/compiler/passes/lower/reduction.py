"""Reductions and running totals."""

from __future__ import annotations

from functools import reduce
from itertools import product
from math import prod

from rushlight.compiler.ir.blocks import Access
from rushlight.compiler.ir.expressions import (
    Apply,
    Expression,
    Literal,
    Load,
    converted,
    moved,
    natural_order,
    restrided,
)
from rushlight.compiler.ir.stages import Reduce
from rushlight.compiler.passes.lower.lowering import MAX_TERMS, Lowering, rule
from rushlight.compiler.passes.vectorize import short_runs, vector_axis
from rushlight.ir.dtypes import DType, float64, widened
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise
from rushlight.ir.ops.pointwise import Pointwise
from rushlight.ir.ops.reductions import Reduction, Scan
from rushlight.ir.shapes import Axes, Shape, collapsed, with_extent
from rushlight.ir.symbols import decision

# A window of up to 3 x 3 is written out as arithmetic, which needs no inner loop. When the window
# lies along memory, that takes strided loads and pays only if there are many rows.
_UNROLLED, _MANY_ROWS = 9, 1024
# A sum of products of fewer elements than this is too quick to be worth bunching.
_LARGE = 1 << 14
# A sum of this many terms dwarfs the work of storing it.
_LONG = 16


def accumulator(combine: Pointwise, dtype: DType) -> DType:
    """The type in which values are combined. float64 makes the order of a float32 sum moot."""
    is_arithmetic = combine in (pointwise.add, pointwise.multiply)
    return float64 if dtype.is_float and is_arithmetic else widened(dtype)


def runs_along(x: Expression, shape: Shape, axes: Axes) -> bool:
    """Whether the axis that is innermost in memory is one of `axes`."""
    order = [axis for axis in natural_order(x, shape) if shape[axis] > 1]
    return bool(order) and order[-1] in axes


def _directed(
    lowering: Lowering, x: Expression, shape: Shape, axes: Axes
) -> tuple[Expression, bool]:
    """`x` made ready for a reduction, and whether its vectors should run along one of `axes`."""
    axis = vector_axis(x, shape, axes, lowering.target.lanes)
    return (x, False) if axis is None else (lowering.contiguous_along(x, shape, axis), axis in axes)


@rule(Reduction)
def _reduction(lowering: Lowering, op: Reduction, node: Node) -> Expression:
    (x,) = node.inputs
    return reduced(lowering, lowering.recipes[x], x.shape, op.axes, op.combine, node.dtype)


def reduced(
    lowering: Lowering,
    x: Expression,
    shape: Shape,
    axes: Axes,
    combine: Pointwise,
    dtype: DType,
) -> Expression:
    """A recipe of `dtype` for `x` combined along `axes`, which stay with length 1."""
    axes = tuple(axis for axis in axes if shape[axis] != 1)
    length, rows = prod(shape[axis] for axis in axes), prod(collapsed(shape, axes))
    if length == 0:
        return Literal(int(combine is pointwise.multiply), dtype)
    if pair := short_runs(x, shape, lowering.target.lanes):
        outer, inner = pair
        first = tuple(axis for axis in axes if axis != inner)
        if inner in axes and outer not in axes and length >= _LONG * shape[inner]:
            # With the short axis left for last, it and its neighbour fill vectors together.
            parts = reduced(lowering, x, shape, first, combine, accumulator(combine, x.dtype))
            return reduced(lowering, parts, collapsed(shape, first), (inner,), combine, dtype)
        if (inner in axes) == (outer in axes):
            x = lowering.merging(x, shape, pair)
    x, along = _directed(lowering, x, shape, axes)
    is_short = length <= _UNROLLED and length * (x.size + 1) <= MAX_TERMS
    if length == 1 or (is_short and (not along or rows >= _MANY_ROWS)):
        return converted(_unrolled(x, shape, axes, combine), dtype)

    result = lowering.allocate(collapsed(shape, axes), dtype, natural_order(x, shape))
    lowering.emit(Reduce(shape, result, x, "reduce", axes, combine, along))
    return Load(result)


def reduced_in_bunches(
    lowering: Lowering, x: Expression, shape: Shape, axes: Axes, combine: Pointwise, dtype: DType
) -> Expression:
    """`reduced`, with a few terms combined in their own dtype before they join the total.

    Across rows, that divides the work on the wide totals, and reads several streams of memory at
    once. Along a row, kernels do the like by themselves.
    """
    inner = [axis for axis in natural_order(x, shape) if axis in axes and shape[axis] > 1]
    x, along = _directed(lowering, x, shape, axes)
    if not inner or along or prod(shape) < _LARGE:
        return reduced(lowering, x, shape, axes, combine, dtype)
    cut = inner[0]
    bunch = _bunch(shape[cut], MAX_TERMS // (x.size + 1))
    shape = with_extent(shape, cut, shape[cut] // bunch)
    spread = moved(
        x, lambda access: access.with_strides((access.strides[cut] * shape[cut], *access.strides))
    )
    bunched = restrided(
        _unrolled(spread, (bunch, *shape), (0,), combine), lambda strides: strides[1:]
    )
    return reduced(lowering, bunched, shape, axes, combine, dtype)


@decision
def _bunch(length: int, most: int) -> int:
    """How many terms to take at a time: all of a filter's row, or else a power of two."""
    sizes = (length,) if length <= _UNROLLED else ()
    return next((n for n in (*sizes, 8, 4, 2) if length % n == 0 and n <= most), 1)


def _unrolled(x: Expression, shape: Shape, axes: Axes, combine: Pointwise) -> Expression:
    wide = widened(x.dtype) if axes else x.dtype

    def tap(position: tuple[int, ...]) -> Expression:
        def fix(access: Access) -> Access:
            strides = (0 if axis in axes else step for axis, step in enumerate(access.strides))
            return access.at(position).with_strides(strides)

        return converted(moved(x, fix), wide)

    places = product(*(range(n if axis in axes else 1) for axis, n in enumerate(shape)))
    return reduce(lambda a, b: Apply(combine, wide, a, b), map(tap, places))


@rule(Scan)
def _cumulate(lowering: Lowering, op: Scan, node: Node) -> Expression:
    x = lowering.recipes[node.inputs[0]]
    if node.shape[op.axis] == 1:
        return x
    if along := runs_along(x, node.shape, (op.axis,)):
        x = lowering.repeated(node.inputs[0])  # Along a row, a scan takes one element at a time.
    result = lowering.allocate(node.shape, node.dtype, lowering.order_for(x, node.shape))
    lowering.emit(Reduce(node.shape, result, x, "scan", (op.axis,), op.combine, along))
    return Load(result)
