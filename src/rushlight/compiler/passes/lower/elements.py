"""Primitives that only change a recipe: sources, arithmetic, views and gathers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import le
from typing import cast

from rushlight.compiler.ir.blocks import POSITIONS, Access, Shift
from rushlight.compiler.ir.expressions import (
    Apply,
    Expression,
    Literal,
    Load,
    converted,
    moved,
    restrided,
)
from rushlight.compiler.passes.lower.lowering import Lowering, rule
from rushlight.ir.node import Node
from rushlight.ir.ops.control.checkpoint import Barrier
from rushlight.ir.ops.indexing import Gather
from rushlight.ir.ops.movement import Broadcast, Reshape, Slice, View
from rushlight.ir.ops.pointwise import TABLE, Elementwise
from rushlight.ir.ops.sources import Constant, Iota
from rushlight.ir.ops.windows import Trim, Windows
from rushlight.ir.primitive import GetItem
from rushlight.ir.shapes import Axes, reshape_groups, with_extent

# These are as quick with a number that is read at run time as with one that is compiled in...
_TAKES_ANY_NUMBER = {
    *map(TABLE.get, ("add", "subtract", "multiply", "divide", "scale", "maximum", "minimum")),
    *map(TABLE.get, ("where", "equal", "not_equal", "less", "less_equal")),
}
# ...unless it is one of these.
_SIMPLE = (0, 1, -1, 2, 0.5, math.inf, -math.inf)


@rule(Constant)
def _constant(lowering: Lowering, op: Constant, node: Node) -> Expression:
    return Literal(op.value, node.dtype)


@rule(Iota)
def _iota(lowering: Lowering, op: Iota, node: Node) -> Expression:
    return Load(Access(POSITIONS, (int(op.length > 1),)))


@rule(GetItem)
def _pick(lowering: Lowering, op: GetItem, node: Node) -> Expression:
    return lowering.tuples[node.inputs[0]][op.index]


@rule(Barrier)
def _barrier(lowering: Lowering, op: Barrier, node: Node) -> Expression:
    x, *earlier = map(lowering.stored, node.inputs)
    return Load(replace(x, after=(x.block, *x.after, *(access.block for access in earlier))))


@rule(Elementwise)
def _elementwise(lowering: Lowering, op: Elementwise, node: Node) -> Expression:
    for x in node.inputs if op in _TAKES_ANY_NUMBER else ():
        is_baked = isinstance(lowering.recipes[x], Literal)
        if is_baked and isinstance(x.op, Constant) and x.op.may_vary and x.op.value not in _SIMPLE:
            lowering.recipes[x] = converted(Load(lowering.number(x.op.value, x.dtype)), x.dtype)
    return Apply(op, node.dtype, *[lowering.stretched(x, node.shape) for x in node.inputs])


@rule(View)
def _view(lowering: Lowering, op: View, node: Node) -> Expression:
    (x,) = node.inputs
    # Windows that do not overlap have as many elements as their input, or else fewer.
    is_apart = isinstance(op, Windows) and all(map(le, op.size, op.stride))
    recipe = lowering.repeated(x) if not is_apart and node.size > x.size else lowering.recipes[x]
    if any(op.strides(x.shape, access.strides) is None for access in recipe.accesses):
        assert isinstance(op, Reshape)
        recipe = Load(lowering.stored(x, _mergeable_order(lowering, x, node)))

    def strides(old: tuple[int, ...]) -> tuple[int, ...]:
        walk = zip(node.shape, op.strides(x.shape, old) or (), strict=True)
        return tuple([0 if extent == 1 else stride for extent, stride in walk])

    return restrided(recipe, strides)


@rule(Windows)
def _windows(lowering: Lowering, op: Windows, node: Node) -> Expression:
    return lowering.strided(_view(lowering, op, node), op.stride)


@rule(Trim)
def _trim(lowering: Lowering, op: Trim, node: Node) -> Expression:
    return lowering.strided(_slice(lowering, op, node), op.stride)


def _mergeable_order(lowering: Lowering, x: Node, reshaped: Node) -> Axes:
    """The layout nearest to the natural one of `x` in which the axes to be merged are adjacent."""
    natural = lowering.order_for(lowering.recipes[x], x.shape)
    runs = [sources for sources, _ in reshape_groups(x.shape, reshaped.shape)]
    # An axis that is repeated along, as in upsampling, goes wherever its partners do.
    sizes = {a: a.footprint(x.shape) for a in lowering.recipes[x].accesses}
    strides = max(sizes, key=sizes.__getitem__).strides
    runs.sort(key=lambda run: max(map(natural.index, [a for a in run if strides[a]] or run)))
    units = (axis for axis, extent in enumerate(x.shape) if extent == 1)
    return (*units, *(axis for run in runs for axis in run))


@rule(Slice)
def _slice(lowering: Lowering, op: Slice, node: Node) -> Expression:
    x, *starts = node.inputs
    return moved(lowering.recipes[x], selector(lowering, op, x, starts))


def selector(
    lowering: Lowering, region: Slice, x: Node, starts: Sequence[Node]
) -> Callable[[Access], Access]:
    """Takes an access over `x` to one over `region` of it."""
    places = [_place_of(lowering, start) for start in starts]

    def select(access: Access) -> Access:
        offset, shifts = access.offset, list(access.shifts)
        for axis, place in zip(region.offset_axes, places, strict=True):
            if not isinstance(place, Access):
                offset += place * access.strides[axis]
            elif access.strides[axis]:
                shifts.append(Shift(place.block, place.offset, access.strides[axis]))
        walk = zip(region.shape, region.strides(x.shape, access.strides), strict=True)
        strides = tuple([0 if extent == 1 else stride for extent, stride in walk])
        return replace(access, strides=strides, offset=offset, shifts=tuple(shifts))

    return select


def _place_of(lowering: Lowering, start: Node) -> int | Access:
    """A start's value if it is fixed, and otherwise where it will be in memory."""
    if isinstance(start.op, Constant):
        return cast(int, start.op.value)
    recipe = lowering.recipes[start]
    if isinstance(recipe, Literal):
        return cast(int, recipe.value)
    if isinstance(recipe, Load) and not (
        recipe.args or recipe.access.shifts or recipe.access.after
    ):
        return recipe.access.offset if recipe.access.block is POSITIONS else recipe.access
    return lowering.stored(start, order=())


@rule(Gather)
def _gather(lowering: Lowering, op: Gather, node: Node) -> Expression:
    x, indices = node.inputs
    if x.size == 0:
        return Literal(0, node.dtype)  # Only an index that its check will refuse can get here.
    table = lowering.stored(x)
    others = Broadcast(node.shape).strides(with_extent(x.shape, op.axis, 1), table.strides)
    table = replace(table, strides=others, indexed=(x.shape[op.axis], table.strides[op.axis]))
    return Load(table, lowering.stretched(indices, node.shape))
