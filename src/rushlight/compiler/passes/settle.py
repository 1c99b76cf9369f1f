"""Merging a kernel's loops, and choosing the one that vectors run along.

Both turn on small facts about extents, such as whether a width is even. So where those are symbols
this waits until the kernel is bound, and no plan depends on it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from rushlight.compiler.ir.blocks import Access, coalesce
from rushlight.compiler.ir.kernels import BodyKernel, ContractionKernel, LoopKernel
from rushlight.compiler.passes.vectorize import Loop, cheapest_loop
from rushlight.ir.shapes import Shape
from rushlight.ir.symbols import Symbol

# Stands in where a kernel needs a loop and has none.
ONCE = (-1, 1)


def over(loops: Sequence[Loop], access: Access) -> Access:
    return access.with_strides([access.strides[axis] if axis >= 0 else 0 for axis, _ in loops])


def extents_of(loops: Sequence[Loop]) -> Shape:
    return tuple([extent for _, extent in loops])


def settled_if_known(kernel: BodyKernel) -> BodyKernel:
    numbers = [kernel.shape, *(x.strides for x in kernel.operands)]
    if isinstance(kernel, ContractionKernel):
        p = kernel.product
        numbers += p.left.strides, p.right.strides, p.depth, p.left_steps
    return kernel if Symbol in map(type, chain(*numbers)) else settled(kernel)


def settled(kernel: BodyKernel) -> BodyKernel:
    """`kernel` with as few loops as will do, unless it has been settled already."""
    if kernel.unsettled_lanes is None:
        return kernel
    if isinstance(kernel, ContractionKernel):
        return _contraction(kernel)
    assert isinstance(kernel, LoopKernel)
    shape, rank, walks = kernel.shape, len(kernel.outer), [x.strides for x in kernel.operands]
    outer = coalesce(range(rank), shape, walks)
    inner = coalesce(range(rank, len(shape)), shape, walks)
    if len(loops := inner if kernel.along else outer) > 1:
        memory = (x.strides for x in kernel.operands if x.block.kind != "positions")
        # What is touched once for each row hardly counts.
        busy = tuple([x for x in memory if not inner or any(x[axis] for axis, _ in inner)])
        loops.append(loops.pop(cheapest_loop(tuple(loops), busy, kernel.unsettled_lanes)))
    outer = outer or [ONCE]
    return replace(
        kernel,
        operands=tuple([over(outer + inner, x) for x in kernel.operands]),
        outer=extents_of(outer),
        inner=extents_of(inner),
        unsettled_lanes=None,
    )


def _contraction(kernel: ContractionKernel) -> ContractionKernel:
    shape, p, column = kernel.shape, kernel.product, len(kernel.shape) - 1
    walks = [x.strides for x in (p.left, p.right, *kernel.operands)]
    batch = coalesce(range(len(kernel.batch)), shape, walks) or [ONCE]
    rows = coalesce(range(len(kernel.batch), column), shape, walks) or [ONCE]
    steps = coalesce(range(len(p.depth)), p.depth, [p.left_steps]) or [(0, 1)]
    loops = [*batch, *rows, (column, kernel.columns)]
    product = replace(
        p,
        left=over(loops, p.left),
        right=over(loops, p.right),
        depth=extents_of(steps),
        left_steps=tuple([p.left_steps[axis] for axis, _ in steps]),
    )
    return replace(
        kernel,
        operands=tuple([over(loops, x) for x in kernel.operands]),
        product=product,
        batch=extents_of(batch),
        rows=extents_of(rows),
        unsettled_lanes=None,
    )
