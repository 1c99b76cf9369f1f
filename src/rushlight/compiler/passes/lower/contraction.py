"""Sums of products. Strides tell which axes are batch, rows and columns."""

from __future__ import annotations

from dataclasses import replace
from math import prod

from rushlight.compiler.ir.blocks import Access, coalesce, memory_order
from rushlight.compiler.ir.expressions import Apply, Expression, Load, converted
from rushlight.compiler.ir.kernels import SumOfProducts
from rushlight.compiler.ir.stages import Contraction
from rushlight.compiler.passes.lower.lowering import Lowering, is_tiled, rule
from rushlight.compiler.passes.lower.reduction import reduced_in_bunches
from rushlight.ir.dtypes import DType, bool_, widened
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise
from rushlight.ir.ops.contractions import Contract
from rushlight.ir.ops.movement import Broadcast
from rushlight.ir.shapes import Axes, Shape, broadcast_shapes, collapsed
from rushlight.ir.symbols import example

# With more rows than this, packing the right operand in each run costs under 2% of the product.
_PACKING_IS_FREE = 512


@rule(Contract)
def _contract(lowering: Lowering, op: Contract, node: Node) -> Expression:
    shape = broadcast_shapes(op.name, *(x.shape for x in node.inputs))
    depth = tuple(axis for axis in op.axes if shape[axis] != 1)
    if is_tiled(node) and depth and 0 not in shape:
        dtype = node.dtype if lowering.target.contracts_halves else widened(node.dtype)
        left, right = (_operand(lowering, x, dtype, shape) for x in node.inputs)
        kept = [axis for axis, extent in enumerate(shape) if extent > 1 and axis not in depth]
        columns = [axis for axis in kept if right.strides[axis] and not left.strides[axis]]
        if columns and any(not right.strides[axis] for axis in kept):
            return converted(_tiled(lowering, left, right, shape, depth, columns), node.dtype)

    # One operand is used only once, so memory is the limit and a row kernel reaches it.
    wide = widened(node.dtype)
    a, b = (converted(lowering.stretched(x, shape), wide) for x in node.inputs)
    times, plus = (pointwise.multiply, pointwise.add)
    if wide is bool_:
        times, plus = pointwise.minimum, pointwise.maximum
    return reduced_in_bunches(lowering, Apply(times, wide, a, b), shape, op.axes, plus, node.dtype)


def _operand(lowering: Lowering, x: Node, dtype: DType, shape: Shape) -> Access:
    access = lowering.stored(x)
    if x.dtype is not dtype:
        if access.block.kind == "computed" and access.footprint(x.shape) > access.block.size:
            # Windows overlap, so converting their block is less work than converting each.
            whole = converted(Load(Access(access.block, (1,))), dtype)
            access = replace(access, block=lowering.store(whole, (access.block.size,)).block)
        else:
            access = lowering.store(converted(Load(access), dtype), access.visited(x.shape))
    return access.with_strides(Broadcast(shape).strides(x.shape, access.strides))


def _tiled(
    lowering: Lowering, left: Access, right: Access, shape: Shape, depth: Axes, columns: list[int]
) -> Expression:
    by_left = memory_order(shape, left.strides)
    depth = tuple(axis for axis in by_left if axis in depth)
    columns = [axis for axis in memory_order(shape, right.strides) if axis in columns]
    others = tuple(axis for axis in by_left if axis not in depth and axis not in columns)
    width = prod(shape[axis] for axis in columns)
    height = prod(shape[axis] for axis in others if not right.strides[axis])
    right, is_in_panels = _as_matrix(lowering, right, shape, (others, depth, columns), height)

    def over_stage(access: Access) -> Access:
        return access.with_strides([access.strides[axis] for axis in (*others, columns[-1])])

    product = SumOfProducts(
        over_stage(left),
        over_stage(right),
        depth=tuple(shape[axis] for axis in depth),
        left_steps=tuple(left.strides[axis] for axis in depth),
        right_step=right.strides[depth[-1]],
        is_in_panels=is_in_panels,
    )
    order = (*others, *depth, *columns)
    result = lowering.allocate(collapsed(shape, depth), left.block.dtype, order)
    space = (*(shape[axis] for axis in others), width)
    lowering.emit(Contraction(space, over_stage(result), product))
    return Load(result)


def _as_matrix(
    lowering: Lowering,
    right: Access,
    shape: Shape,
    roles: tuple[Axes, Axes, list[int]],
    height: int,
) -> tuple[Access, bool]:
    """`right` laid out for the tile, and whether that is in panels."""
    others, depth, columns = roles
    visited, is_matrix = right.visited(shape, depth), _is_matrix(right, shape, depth, columns)
    can_be_packed = (
        lowering.target.panel_vectors
        and right.block.kind == "argument"
        and not right.after
        and len(coalesce(columns, shape, [right.strides])) == 1
    )
    if can_be_packed and lowering.is_constant(right):
        if not is_matrix or height <= _PACKING_IS_FREE:
            return _in_panels(lowering, right, visited, roles)
    elif can_be_packed:
        # This only has its uses counted, so it need not hold for other heights.
        is_rearranged = right.strides[columns[-1]] != 1 and example(height) <= _PACKING_IS_FREE
        if is_rearranged or not is_matrix:
            lowering.packable.add(right.block.index)
    if not is_matrix:
        right = lowering.store(Load(right), visited, (*others, *depth, *columns))
    return right, False


def _in_panels(
    lowering: Lowering, right: Access, shape: Shape, roles: tuple[Axes, Axes, list[int]]
) -> tuple[Access, bool]:
    """Constant weights, packed once as the tile reads them."""
    others, depth, columns = roles
    width, step = prod(shape[axis] for axis in columns), right.strides[columns[-1]]
    lanes = lowering.target.lanes * 4 // right.block.dtype.itemsize
    widths = [n * lanes for n in lowering.target.panel_vectors]
    panel = min(widths, key=lambda n: -width % n // lanes)
    axes = (*others, *depth)
    view = right.with_strides((*(right.strides[axis] for axis in axes), step))
    packed = lowering.packed(view, (*(shape[axis] for axis in axes), width), panel)
    strides = dict(zip(axes, packed.strides[1:], strict=False))
    strides[columns[-1]] = packed.strides[0] // panel or 1
    return packed.with_strides(strides.get(axis, 0) for axis in range(len(shape))), True


def _is_matrix(right: Access, shape: Shape, depth: Axes, columns: list[int]) -> bool:
    """Whether `right` has one stride for its depth and one for its columns, and either is 1."""
    if right.after or any(
        len(coalesce(axes, shape, [right.strides])) > 1 for axes in (depth, columns)
    ):
        return False
    return 1 in (right.strides[depth[-1]], right.strides[columns[-1]])
