"""Sums of products. Strides tell which axes are batch, rows and columns."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from rushlight.compiler.ir.blocks import Access, coalesce, memory_order
from rushlight.compiler.ir.expressions import (
    Apply,
    Expression,
    Load,
    converted,
    plain_access,
    unwidened,
)
from rushlight.compiler.ir.kernels import SumOfProducts
from rushlight.compiler.ir.stages import Contraction
from rushlight.compiler.passes.lower.lowering import Lowering, rule
from rushlight.compiler.passes.lower.operands import Source, group_axis, in_words
from rushlight.compiler.passes.lower.reduction import reduced_in_bunches
from rushlight.compiler.passes.lower.storage import NARROW, is_tiled
from rushlight.compiler.passes.prepack import Packing
from rushlight.compiler.target import MicroKernel, Target
from rushlight.ir.dtypes import DType, bool_, holds, int32, int64, widened
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise
from rushlight.ir.ops.contractions import Contract
from rushlight.ir.shapes import Axes, Shape, broadcast_shapes, collapsed, with_extent
from rushlight.ir.symbols import example

# With more rows than this, packing the right operand in each run costs under 2% of the product.
_PACKING_IS_FREE = 512


@rule(Contract)
def _contract(lowering: Lowering, op: Contract, node: Node) -> Expression:
    shape = broadcast_shapes(op.name, *(x.shape for x in node.inputs))
    depth = tuple(axis for axis in op.axes if shape[axis] != 1)
    if depth and 0 not in shape and (channels := _channel_axis(lowering, node, depth)) is not None:
        left, right = (Source.of(lowering, x, shape, op.precision) for x in node.inputs)
        micro = MicroKernel.plain(widened(node.dtype))
        return converted(_tiled(lowering, micro, left, right, depth, [channels]), node.dtype)
    if not depth and node.inputs[1].shape[-1:] == (1,):
        depth = op.axes[:1]  # Or an outer product would not have its columns innermost.
    if is_tiled(node, lowering.target) and depth and 0 not in shape:
        left, right = (Source.of(lowering, x, shape, op.precision) for x in node.inputs)
        of_left, of_right = left.access.strides, right.access.strides
        kept = [axis for axis, extent in enumerate(shape) if extent > 1 and axis not in depth]
        columns = [axis for axis in kept if of_right[axis] and not of_left[axis]]
        if columns and any(not of_right[axis] for axis in kept):
            micro = _micro_kernel(lowering.target, left.dtype, right.dtype, node.dtype)
            return converted(_tiled(lowering, micro, left, right, depth, columns), node.dtype)

    # One operand is used only once, so memory is the limit and a row kernel reaches it.
    wide = widened(node.dtype)
    a, b = (
        converted(lowering.stretched(x, shape), op.precision or wide, wide) for x in node.inputs
    )
    times, plus = (pointwise.multiply, pointwise.add)
    if wide is bool_:
        times, plus = pointwise.minimum, pointwise.maximum
    return reduced_in_bunches(lowering, Apply(times, wide, a, b), shape, op.axes, plus, node.dtype)


def _channel_axis(lowering: Lowering, node: Node, depth: Axes) -> int | None:
    """The axis for the vectors of a depthwise product, if `node` is one and the target has those.

    Both operands vary along it, the left one contiguously, and the right one serves many rows.
    """
    (a, b), target = node.inputs, lowering.target
    left = plain_access(unwidened(lowering.recipes[a]))
    if not (target.has_depthwise and node.dtype.is_float and left):
        return None
    kept = [axis for axis, extent in enumerate(a.shape) if axis not in depth and extent > 1]
    shared = (axis for axis in kept if b.shape[axis] > 1 and left.strides[axis] == 1)
    axis = next(shared, None)
    if axis is None or all(b.shape[other] > 1 for other in kept) or a.shape[axis] < target.lanes:
        return None
    is_repeated = not any(x.strides[axis] for x in lowering.recipes[b].accesses)
    # A few columns for each channel would leave an ordinary tile nearly empty. Without a tile they
    # are arithmetic that joins its reader, as the phases of a small strided gradient do.
    own_columns = prod(n for m, n in zip(a.shape, b.shape, strict=True) if m == 1)
    most = NARROW if is_tiled(node, target) else 1
    return None if is_repeated or own_columns > most else axis


def _micro_kernel(target: Target, left: DType, right: DType, result: DType) -> MicroKernel:
    """The quickest that takes operands of these dtypes whole. Integer sums wrap around."""
    if result.is_integer:
        total = int64 if result.itemsize == 8 else int32
    else:
        total = result if target.contracts_halves else widened(result)
    fitting = (
        x
        for x in target.micro_kernels
        if x.total is total and holds(x.left, left) and holds(x.right, right)
    )
    return next(fitting, MicroKernel.plain(total))


def _tiled(
    lowering: Lowering,
    micro: MicroKernel,
    first: Source,
    second: Source,
    depth: Axes,
    columns: list[int],
) -> Expression:
    """From here on, the depth and the operands' strides count the micro-kernel's words."""
    by_left = memory_order(first.shape, first.access.strides)
    depth = tuple(axis for axis in by_left if axis in depth)
    columns = [axis for axis in memory_order(first.shape, second.access.strides) if axis in columns]
    others = tuple(axis for axis in by_left if axis not in depth and axis not in columns)
    grouped = group_axis(first, depth) if micro.group > 1 else depth[0]
    shape = with_extent(first.shape, grouped, -(-first.shape[grouped] // micro.group))
    is_depthwise = bool(first.access.strides[columns[-1]])
    if not (is_depthwise and first.dtype.is_half and not first.casts):
        first = first.to(micro.left)  # Otherwise the tile widens it.
    left = in_words(lowering, first, grouped, micro.group)
    depth = depth if shape[grouped] > 1 else (grouped, *(axis for axis in depth if axis != grouped))
    roles = _Roles(shape, others, depth, columns, grouped, is_depthwise)
    right, is_in_panels = _as_matrix(lowering, micro, second, roles)

    def over_stage(access: Access) -> Access:
        return access.with_strides([access.strides[axis] for axis in (*others, columns[-1])])

    product = SumOfProducts(
        micro,
        over_stage(left),
        over_stage(right),
        depth=tuple(shape[axis] for axis in depth),
        left_steps=tuple(left.strides[axis] for axis in depth),
        right_step=right.strides[depth[-1]],
        is_in_panels=is_in_panels,
    )
    result = lowering.allocate(collapsed(shape, depth), micro.total, (*others, *depth, *columns))
    space = (*(shape[axis] for axis in others), roles.width)
    lowering.emit(Contraction(space, over_stage(result), product))
    return Load(result)


class _Roles(NamedTuple):
    """The axes of `shape`, and the one of the depth along which elements form words."""

    shape: Shape
    others: Axes
    depth: Axes
    columns: list[int]
    grouped: int
    is_depthwise: bool

    @property
    def width(self) -> int:
        return prod(self.shape[axis] for axis in self.columns)


def _as_matrix(
    lowering: Lowering, micro: MicroKernel, source: Source, roles: _Roles
) -> tuple[Access, bool]:
    """The right operand laid out for the tile, and whether that is in panels."""
    (shape, others, _, columns, grouped, _), right = roles, source.access
    packs, is_narrow = bool(lowering.target.panel_vectors), source.dtype.itemsize < 4
    if not (packs and micro.group == 1 and is_narrow and not source.casts):
        source = source.to(micro.right)  # Otherwise it is widened while it is packed.
    is_matrix = (
        not source.casts
        and source.is_in_words(grouped, micro.group)
        and _is_matrix(right, source.shape, roles)
    )
    height = prod(shape[axis] for axis in others if not right.strides[axis])
    can_be_packed = (
        packs
        and right.block.kind == "argument"
        and not right.after
        and len(coalesce(columns, shape, [right.strides])) == 1
    )
    if can_be_packed and lowering.is_constant(right):
        if not is_matrix or height <= _PACKING_IS_FREE:
            return _in_panels(lowering, micro, source, roles), True
    elif can_be_packed:
        # This only has its uses counted, so it need not hold for other heights. Narrow weights are
        # for saving memory, so they ask for no copy that can be done without.
        is_rearranged = right.strides[columns[-1]] != 1 and example(height) <= _PACKING_IS_FREE
        if (is_rearranged and not is_narrow) or not is_matrix:
            lowering.packable.add(right.block.index)
    right = in_words(lowering, source, grouped, micro.group)
    if not _is_matrix(right, shape, roles):
        right = _rearranged(lowering, right, micro, roles)
    return right, False


def _rearranged(lowering: Lowering, right: Access, micro: MicroKernel, roles: _Roles) -> Access:
    """A copy whose columns are innermost."""
    shape, order = (
        right.visited(roles.shape, roles.depth),
        (*roles.others, *roles.depth, *roles.columns),
    )
    count = micro.total.itemsize // right.block.dtype.itemsize if micro.group > 1 else 1
    if count == 1:
        return lowering.store(Load(right), shape, order)
    elements = right.with_strides((*(x * count for x in right.strides), 1))
    copy = lowering.store(Load(elements), (*shape, count), (*order, len(shape)))
    return copy.with_strides(x // count for x in copy.strides[:-1])


def _in_panels(lowering: Lowering, micro: MicroKernel, source: Source, roles: _Roles) -> Access:
    """Constant weights, packed once as the tile reads them."""
    right, axes, last = source.access, (*roles.others, *roles.depth), roles.columns[-1]
    lanes = lowering.target.lanes * 4 // micro.total.itemsize
    widths = [n * lanes for n in lowering.target.panel_vectors]
    panel = min(widths, key=lambda n: -roles.width % n // lanes)
    shape = right.visited(source.shape, roles.depth)
    packing = Packing(
        right.block.index,
        (*(shape[axis] for axis in axes), roles.width),
        tuple(right.strides[axis] for axis in (*axes, last)),
        right.offset,
        panel,
        (right.block.dtype, *source.to(micro.right).casts),
        axes.index(roles.grouped),
        micro.group,
    )
    packed = lowering.packed(packing)
    between, *within = (x // micro.group for x in packed.strides)
    strides = dict(zip(axes, within, strict=False))
    strides[last] = between // panel or 1
    strides[roles.depth[-1]] = panel  # Even if that axis is one word long.
    return packed.with_strides(strides.get(axis, 0) for axis in range(len(shape)))


def _is_matrix(right: Access, shape: Shape, roles: _Roles) -> bool:
    """Whether `right` has one stride for its depth and one for its columns, and either is 1.

    A depthwise product does too little with each element to repay transposing it in every task.
    """
    depth, columns = roles.depth, roles.columns
    if right.after or any(
        len(coalesce(axes, shape, [right.strides])) > 1 for axes in (depth, columns)
    ):
        return False
    is_transposed = right.strides[depth[-1]] == 1 and not roles.is_depthwise
    return is_transposed or right.strides[columns[-1]] == 1
