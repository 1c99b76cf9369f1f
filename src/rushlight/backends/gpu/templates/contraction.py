"""The contraction template: a block makes one tile of the result, and runs the epilogue on it.

Operands are read where they lie, with any strides, so a convolution copies no windows.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain
from math import prod
from typing import NamedTuple

from rushlight.backends.gpu.dispatch import (
    ENOUGH_THREADS,
    Dispatch,
    Scope,
    Space,
    Walk,
    dispatch_of,
)
from rushlight.backends.gpu.loops import Loops, Placer
from rushlight.backends.gpu.templates.point import Point
from rushlight.backends.gpu.templates.tile import (
    SIDE,
    THREADS,
    Factor,
    Panel,
    Tile,
    lines_per_thread,
)
from rushlight.codegen import casts
from rushlight.codegen.loops import ceil_div, round_up
from rushlight.codegen.values import Int, Value, type_of
from rushlight.compiler.ir.kernels import WRITES, ContractionKernel, steps_of
from rushlight.ir.dtypes import widened

# Sums start afresh after this much of the depth, which keeps them accurate.
_DEEPEST_SUM = 1024
# Split-K: with few tiles, blocks share the depth in pieces that are no shallower than the first of
# these. None is deeper than the second, so that no thread runs for long.
_SHALLOWEST_PIECE, _DEEPEST_PIECE = 512, 1 << 15
_FEW_TILES = 128


class _Tiling(NamedTuple):
    # How many rows and columns a thread has, and how many tiles cover those of the result.
    counts: tuple[int, int]
    tiles: tuple[int, int]

    @classmethod
    def of(cls, kernel: ContractionKernel) -> _Tiling:
        dtype, height = widened(kernel.product.left.block.dtype), prod(kernel.rows)
        rows, columns = (lines_per_thread(n, dtype) for n in (height, kernel.columns))
        tiles = ceil_div(height, rows * SIDE), ceil_div(kernel.columns, columns * SIDE)
        return cls((rows, columns), tiles)


def piece_count(kernel: ContractionKernel) -> int:
    tiles, depth = prod(kernel.batch + _Tiling.of(kernel).tiles), prod(kernel.product.depth)
    wanted = ENOUGH_THREADS // (THREADS * tiles) if tiles < _FEW_TILES else 1
    return max(min(wanted, depth // _SHALLOWEST_PIECE), ceil_div(depth, _DEEPEST_PIECE))


def schedule(kernel: ContractionKernel, pieces: int, place: Placer) -> Dispatch:
    """The epilogue's operands have one more stride, first, which is from piece to piece."""
    product, (counts, tiles) = kernel.product, _Tiling.of(kernel)
    depth = product.depth
    right_steps = (product.right_step * prod(depth[axis + 1 :]) for axis in range(len(depth)))
    accesses = (
        *(x.with_strides((*x.strides, *[0] * len(depth))) for x in kernel.operands),
        product.left.with_strides((0, *product.left.strides, *product.left_steps)),
        product.right.with_strides((0, *product.right.strides, *right_steps)),
    )
    loops = Loops(kernel.body, tuple(map(place, accesses)), (pieces, *kernel.shape), depth)
    grid, piece = (pieces, *kernel.batch, *tiles), round_up(ceil_div(prod(depth), pieces), SIDE)
    spaces = [grid, kernel.rows, (kernel.columns,), depth, (piece,)]
    return dispatch_of(emit, counts, loops, spaces, blocks=prod(grid), threads=THREADS)


def emit(scope: Scope, counts: tuple[int, int]) -> None:
    k, (grid, rows, columns, depth, piece) = scope.k, scope.spaces
    (*outer, down, across), _ = grid.point(scope.first_of_block(1))
    top, leftmost = (at * (count * SIDE) for at, count in zip((down, across), counts, strict=True))
    left, right = scope.operands[-2:]
    dtype, first_depth_axis = widened(left.dtype), len(outer) + rows.rank + 1
    tile = Tile(scope, type_of(dtype))

    def factor(walk: Walk, lines: Space, axis: int, first: Int) -> Factor:
        def offset(space: Space, axis: int, start: Int, base: Int) -> Callable[[Value], Int]:
            return lambda at: walk.offset(space.point(at + start)[0], axis) + base

        return Factor(
            walk,
            line=offset(lines, axis, first, walk.offset(outer)),
            step=offset(depth, first_depth_axis, 0, 0),
            is_along_depth=not walk.is_contiguous(axis + lines.rank - 1),
        )

    multiply = tile.multiplier(
        (Panel(k, type_of(dtype), counts[0]), Panel(k, type_of(dtype), counts[1])),
        (
            factor(left, rows, len(outer), top),
            factor(right, columns, first_depth_axis - 1, leftmost),
        ),
        counts,
    )
    totals, start = tile.zeros(*counts), piece.count * outer[0]
    end = k.smaller(start + piece.count, depth.count)
    with k.loop(start, end, _DEEPEST_SUM) as first:
        sums = multiply(first, k.smaller(first + _DEEPEST_SUM, end))
        for total, part in zip(chain(*totals), chain(*sums), strict=True):
            total.set(total.get() + part.get())

    (product,), writes = steps_of(scope.body, "product"), steps_of(scope.body, *WRITES)
    with k.loop(top + tile.row, top + counts[0] * SIDE, SIDE) as row:
        index, has_row = rows.point(row)
        for j, total in enumerate(totals[0]):
            column, has_column = columns.point(leftmost + tile.column + j * SIDE)
            point = Point(scope, [*outer, *index, *column, *[0] * depth.rank], has_row & has_column)
            point.values[product] = [casts.convert(total.get(), dtype, scope.body[product].dtype)]
            with k.when(point.exists):
                point.prepare(writes)
                for at in writes:
                    point.write(at)
        # Registers cannot be indexed, so the rows move up instead.
        for upper, lower in zip(chain(*totals), chain(*totals[1:]), strict=False):
            upper.set(lower.get())
