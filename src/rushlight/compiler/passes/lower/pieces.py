"""Primitives whose result is written in pieces, each of which can join its producer's kernel."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import product

from rushlight.compiler.ir.blocks import POSITIONS, Access
from rushlight.compiler.ir.expressions import (
    Apply,
    Expression,
    Literal,
    Load,
    converted,
    moved,
    natural_order,
    plain_access,
    unwidened,
)
from rushlight.compiler.ir.stages import Map, Reduce
from rushlight.compiler.passes.lower.elements import selector
from rushlight.compiler.passes.lower.lowering import Lowering, rule
from rushlight.compiler.passes.lower.reduction import accumulator, runs_along
from rushlight.ir.dtypes import INTEGER_RANGES, DType, int32, int64, widened
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise, windows
from rushlight.ir.ops.indexing import Scatter
from rushlight.ir.ops.movement import Concat, Pad, SliceUpdate
from rushlight.ir.ops.pointwise import Pointwise
from rushlight.ir.shapes import Axes, Shape, with_extent

# As in a reduction, so many terms (a 3 x 3 window's) are added in float32. More need float64.
_FEW_TERMS = 9
# Padded axes this short, such as a filter's, go outermost, or no piece could be written in vectors.
_SHORT = 6


def _order_of(lowering: Lowering, x: Node) -> Axes:
    return lowering.order_for(lowering.recipes[x], x.shape)


@rule(Concat)
def _concat(lowering: Lowering, op: Concat, node: Node) -> Expression:
    largest = max(node.inputs, key=lambda piece: piece.size)
    result = lowering.allocate(node.shape, node.dtype, _order_of(lowering, largest))
    start = 0
    for piece in node.inputs:
        place = result.at(with_extent((0,) * node.ndim, op.axis, start))
        lowering.begin(node, (piece,))
        lowering.write(lowering.recipes[piece], piece.shape, place)
        start += piece.shape[op.axis]
    return Load(result)


@rule(Pad)
def _pad(lowering: Lowering, op: Pad, node: Node) -> Expression:
    (x,) = node.inputs
    order = _order_of(lowering, x)
    if lowering.target.lanes > 1 and any(op.widths[order[-1]]) and node.shape[order[-1]] <= _SHORT:
        order = tuple(sorted(order, key=lambda axis: not any(op.widths[axis])))
    # Every dtype has a zero, so what was only widened can stay narrow.
    value = unwidened(lowering.recipes[x]) if op.fill == 0 else lowering.recipes[x]
    result = lowering.allocate(node.shape, value.dtype, order)
    fill = Literal(op.fill, value.dtype)
    # Peel the border off axis by axis; `inside` and `shape` are what is left.
    inside, shape = result, node.shape
    for axis in order:
        (before, after), stride = op.widths[axis], result.strides[axis]
        far_side = (before + x.shape[axis]) * stride
        if before == after:
            both = inside.with_strides((far_side, *inside.strides))
            lowering.write(fill, (2, *with_extent(shape, axis, before)), both)
        else:
            lowering.write(fill, with_extent(shape, axis, before), inside)
            lowering.write(
                fill, with_extent(shape, axis, after), inside.with_strides(inside.strides, far_side)
            )
        inside = inside.with_strides(inside.strides, before * stride)
        shape = with_extent(shape, axis, x.shape[axis])
    lowering.write(value, x.shape, inside)
    return converted(Load(result), node.dtype)


def _writable_copy(lowering: Lowering, x: Expression, node: Node, like: Node) -> Access:
    """A new block that holds `x`. Assigning memory drops the copy if nothing else needs `x`.

    Zeros have no layout of their own, and take that of what will be written to them.
    """
    if x.is_uniform and node.size > 1:
        return lowering.store(x, node.shape, _order_of(lowering, like))
    original = plain_access(x)
    if original is None or not original.is_whole(node.shape):
        return lowering.store(x, node.shape)
    result = Access(lowering.allocate(node.shape, x.dtype).block, original.strides)
    lowering.emit(Map(node.shape, result, x, is_copy=True, alone="it is about to be written to"))
    return result


def _apart_from(lowering: Lowering, x: Node, base: Node) -> None:
    """Store `x` if it reads `base`, which can then be overwritten while `x` is being read."""
    blocks = {access.block for access in lowering.recipes[base].accesses if any(access.strides)}
    if any(access.block in blocks for access in lowering.recipes[x].accesses):
        saved = lowering.store(lowering.recipes[x], x.shape, alone="it is read before a write")
        lowering.recipes[x] = Load(saved)


@rule(SliceUpdate)
def _slice_update(lowering: Lowering, op: SliceUpdate, node: Node) -> Expression:
    x, update, *starts = node.inputs
    select = selector(lowering, op.region, x, starts)
    _apart_from(lowering, update, x)
    result = _writable_copy(lowering, lowering.recipes[x], node, x)
    earlier = tuple(lowering.writers[result.block])
    lowering.write(lowering.recipes[update], update.shape, select(result), after=earlier)
    return Load(result)


def _total_dtype(dtype: DType, terms: int) -> DType:
    """The type in which to add so many `terms`, one after another."""
    return widened(dtype) if terms <= _FEW_TERMS else accumulator(pointwise.add, dtype)


def _indexed(table: Access, axis: int, length: int) -> Access:
    """`table`, with an index choosing among its `length` places along `axis`."""
    strides = with_extent(table.strides, axis, 0)
    return replace(table, strides=strides, indexed=(length, table.strides[axis]))


def _write_at(
    lowering: Lowering,
    target: Access,
    index: Expression,
    value: Expression,
    shape: Shape,
    axis: int,
    *,
    along: bool,
    combine: Pointwise | None = None,
) -> None:
    value = converted(value, target.block.dtype)
    stage = Reduce(shape, target, value, "scatter", (axis,), combine, along, index)
    lowering.emit(stage, after=tuple(lowering.writers.get(target.block, ())))


def _last_update_at(
    lowering: Lowering, index: Expression, shape: Shape, axis: int, length: int
) -> Expression:
    """For each update, the number of the last one that has the same index."""
    shape = tuple(
        n if at == axis or any(x.strides[at] for x in index.accesses) else 1
        for at, n in enumerate(shape)
    )
    dtype = int32 if shape[axis] <= INTEGER_RANGES[int32][1] else int64
    # Only the places that are written are read, so the rest need no clearing.
    latest = _indexed(lowering.allocate(with_extent(shape, axis, length), dtype), axis, length)
    numbers = Load(Access(POSITIONS, with_extent((0,) * len(shape), axis, 1)))
    _write_at(
        lowering, latest, index, numbers, shape, axis, along=runs_along(index, shape, (axis,))
    )
    return Load(lowering.store(converted(Load(latest, index), int64), shape))


@rule(Scatter)
def _scatter(lowering: Lowering, op: Scatter, node: Node) -> Expression:
    """Sums are kept in a wider type: one for each place, or one for each update if those are fewer.

    Adding `[a, b, c]` at `[7, 2, 7]` of a long `x` takes three totals. The last update at each
    index lends its number, so total 1 is `x[2] + b`, total 2 is `x[7] + a + c`, and 0 is unused.
    """
    x, indices, updates = node.inputs
    if updates.size == 0:
        return lowering.recipes[x]
    _apart_from(lowering, updates, x)
    _apart_from(lowering, indices, x)
    axis, shape = op.axis, updates.shape
    count, length = shape[axis], node.shape[axis]
    combine = None if op.mode == "set" else pointwise.TABLE[op.mode]
    wide = _total_dtype(node.dtype, count + 1) if op.mode in ("add", "multiply") else node.dtype
    start, value = lowering.recipes[x], lowering.recipes[updates]
    if along := runs_along(value, shape, (axis,)):
        value = lowering.repeated(updates)  # They are then taken one at a time.
    write_at = partial(_write_at, lowering, shape=shape, axis=axis, along=along)
    if wide is node.dtype or not 1 < count < length:
        index = lowering.stretched(indices, shape)
        result = _writable_copy(lowering, converted(start, wide), node, updates)
        write_at(_indexed(result, axis, length), index, value, combine=combine)
        return converted(Load(result), node.dtype)

    lowering.repeated(indices)
    index = lowering.stretched(indices, shape)
    slot = _last_update_at(lowering, index, shape, axis, length)
    result = _writable_copy(lowering, start, node, updates)
    table = _indexed(result, axis, length)
    totals = _indexed(lowering.allocate(shape, wide, natural_order(value, shape)), axis, count)
    write_at(totals, slot, start if start.is_uniform else Load(table, index))
    write_at(totals, slot, value, combine=combine)
    write_at(table, index, Load(totals, slot))
    return Load(result)


@rule(windows.Fold)
def _fold(lowering: Lowering, op: windows.Fold, node: Node) -> Expression:
    (x,) = node.inputs
    size, stride, dilation = op.windows.size, op.windows.stride, op.windows.dilation
    order = tuple(axis for axis in _order_of(lowering, x) if axis < node.ndim)
    # So many neighbouring taps of every window can be written at once without meeting.
    disjoint = [(step - 1) // gap + 1 for step, gap in zip(stride, dilation, strict=True)]
    rounds = list(product(*(range(0, n, many) for n, many in zip(size, disjoint, strict=True))))
    dtype = node.dtype if len(rounds) == 1 else _total_dtype(node.dtype, len(rounds))
    result = lowering.allocate(node.shape, dtype, order)
    if len(rounds) > 1 or lowering.is_uneven or x.size != node.size:
        lowering.write(Literal(0, dtype), node.shape, result)
    every = result.with_strides(op.windows.strides(node.shape, result.strides))
    for first in rounds:
        taps = (min(many, n - at) for many, n, at in zip(disjoint, size, first, strict=True))
        shape, starts = (*x.shape[: node.ndim], *taps), (*(0,) * node.ndim, *first)
        value = converted(moved(lowering.recipes[x], lambda a: a.at(starts)), dtype)  # noqa: B023
        if any(first):
            value = Apply(pointwise.add, dtype, Load(every.at(starts)), value)
        earlier = tuple(lowering.writers.get(result.block, ())[-1:])
        lowering.write(value, shape, every.at(starts), after=earlier)
    return converted(Load(result), node.dtype)
