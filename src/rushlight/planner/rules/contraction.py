"""Sums of products. Strides tell which axes are batch, rows and columns."""

from __future__ import annotations

from dataclasses import replace
from math import prod

from rushlight.graph import pointwise
from rushlight.graph.contractions import Contract
from rushlight.graph.dtypes import DType, bool_, widened
from rushlight.graph.movement import Broadcast
from rushlight.graph.node import Node
from rushlight.graph.shapes import Axes, Shape, broadcast_shapes, collapsed
from rushlight.planner.access import Access, coalesce, memory_order
from rushlight.planner.expressions import Apply, Expression, Load, converted, restrided
from rushlight.planner.kernels import Product
from rushlight.planner.lowering import Lowering, is_tiled, rule
from rushlight.planner.rules.reduction import reduced
from rushlight.planner.stages import Contraction

# A deep product with a small result is cut into at most this many shallower ones, for the
# threads to share, each at least this deep.
_MAX_PARTS, _SHALLOWEST_PART = 16, 512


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
    return reduced(lowering, Apply(times, wide, a, b), shape, op.axes, plus, node.dtype)


def _operand(lowering: Lowering, x: Node, dtype: DType, shape: Shape) -> Access:
    access = lowering.stored(x)
    if x.dtype is not dtype:
        access = _copied(lowering, access, x.shape, dtype, None)
    return access.with_strides(Broadcast(shape).strides(x.shape, access.strides))


def _copied(
    lowering: Lowering, access: Access, shape: Shape, dtype: DType, order: Axes | None
) -> Access:
    """A copy of the elements that `access` visits, read over the same `shape`."""
    whole = Access(access.block, (1,))
    if (
        order is None
        and access.block.kind == "computed"
        and access.footprint(shape) > access.block.size
    ):
        # Windows overlap, so converting the block is less work than converting each window.
        block = lowering.store(converted(Load(whole), dtype), (access.block.size,)).block
        return replace(access, block=block)
    visited = tuple(n if stride else 1 for n, stride in zip(shape, access.strides, strict=True))
    return lowering.store(converted(Load(access), dtype), visited, order)


def _tiled(
    lowering: Lowering, left: Access, right: Access, shape: Shape, depth: Axes, columns: list[int]
) -> Expression:
    by_left = memory_order(shape, left.strides)
    depth = tuple(axis for axis in by_left if axis in depth)
    columns = [axis for axis in memory_order(shape, right.strides) if axis in columns]
    others = tuple(axis for axis in by_left if axis not in depth and axis not in columns)
    if not _is_matrix(right, shape, depth, columns):
        right = _copied(lowering, right, shape, right.block.dtype, (*others, *depth, *columns))

    steps = coalesce(depth, shape, [left.strides])
    width = prod(shape[axis] for axis in columns)
    height = prod(shape[axis] for axis in others if not right.strides[axis])
    parts = _parts(steps[0][1], prod(extent for _, extent in steps), height, width)
    depth_shape = (steps[0][1] // parts, *(extent for _, extent in steps[1:]))
    left_steps, right_step = (
        tuple(left.strides[axis] for axis, _ in steps),
        right.strides[depth[-1]],
    )

    def over_stage(access: Access, per_part: int) -> Access:
        strides = (access.strides[axis] for axis in (*others, columns[-1]))
        return access.with_strides((per_part if parts > 1 else 0, *strides))

    # The result gets one more axis in front, for the parts.
    dtype = left.block.dtype if parts == 1 else widened(left.block.dtype)
    result_shape = (parts, *collapsed(shape, depth))
    order = (0, *(axis + 1 for axis in (*others, *depth, *columns)))
    result = lowering.allocate(result_shape, dtype, order)
    product = Product(
        over_stage(left, left_steps[0] * depth_shape[0]),
        over_stage(right, right_step * prod(depth_shape)),
        depth_shape,
        left_steps,
        right_step,
    )
    target = over_stage(result.with_strides(result.strides[1:]), result.strides[0])
    lowering.emit(Contraction((parts, *(shape[axis] for axis in others), width), target, product))
    total = reduced(lowering, Load(result), result_shape, (0,), pointwise.add, left.block.dtype)
    return restrided(total, lambda strides: strides[1:])


def _is_matrix(right: Access, shape: Shape, depth: Axes, columns: list[int]) -> bool:
    """Whether `right` has one stride for its depth and one for its columns, and either is 1."""
    if any(len(coalesce(axes, shape, [right.strides])) > 1 for axes in (depth, columns)):
        return False
    return 1 in (right.strides[depth[-1]], right.strides[columns[-1]])


def _parts(outermost: int, depth: int, height: int, width: int) -> int:
    """Into how many parts to cut the outermost depth loop."""
    # The partial results should stay small beside the operands.
    affordable = depth * (height + width) // (4 * height * width)
    most = min(_MAX_PARTS, depth // _SHALLOWEST_PART, affordable)
    # Even counts divide better among threads.
    options = [n for n in range(2, most + 1) if outermost % n == 0]
    return max(options, key=lambda n: (n % 2 == 0, n), default=1)
