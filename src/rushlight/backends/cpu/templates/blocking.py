"""How a contraction is cut into tiles, blocks and tasks, from a model of the caches and threads.

Only the blocks of the depth affect the order of a sum, and they do not depend on threads.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import NamedTuple

from rushlight.backends.cpu.launch import LONGEST_TASK, PARALLEL_FROM
from rushlight.backends.cpu.templates.sweep import body_cycles
from rushlight.backends.cpu.templates.tile import Tile
from rushlight.codegen.loops import ceil_div, round_up
from rushlight.codegen.machine import Machine
from rushlight.compiler.ir.kernels import ContractionKernel
from rushlight.compiler.target import MicroKernel
from rushlight.ir.symbols import opaque, pinned

# Sums are formed in blocks no deeper than this, which bounds both their error and a panel's size.
MAX_DEPTH = 1024
# A transposed left operand takes a cache line for each step. This many stay in the first level.
_MAX_TRANSPOSED_DEPTH = 128
# With more rows than this, the tile is swept over a panel often enough to repay packing it.
_FEW_ROWS = 24
# In cycles: packing one vector (twice that to transpose it), streaming one, and starting a task.
_PACK_CYCLES, _STREAM_CYCLES, _TASK_CYCLES = 4, 3, 400
# Threads that write parts of one row take cache lines from each other, as each prefetches past its
# end, and whoever reads the row next finds some of it in another core.
_SHARED_ROW_CYCLES = 400
# Columns of the left operand that are this many bytes apart evict each other from the cache.
_FAR_APART = 256
# A tile of fewer rows than this waits for its own sums, and is no quicker.
_SHORTEST = 4
# Threads never run quite level, and the last task shows it. Among this many, or on a hybrid
# processor, one runs at about two thirds of the others' speed. Smaller tasks then cost less.
_LAGGING_THREADS = 8
# So many results of searches are remembered, at a few hundred bytes each.
_SEARCHES = 4096


@dataclass(frozen=True)
class Blocking:
    tile: Tile
    packs_left: bool
    packs_right: bool
    # The depth is stretches, or *runs*, of the innermost depth loop. A block of it is `length`
    # steps of one run, or several whole `runs`.
    runs: int
    length: int
    # The rows and columns of a task.
    rows: int
    columns: int
    cycles: float


def blocking(kernel: ContractionKernel, machine: Machine, threads: int) -> Blocking:
    product, rows, columns = kernel.product, prod(kernel.rows), kernel.columns
    size = product.micro.total.itemsize
    width = product.right_step if product.is_in_panels else _roughly(columns)
    tile = pinned(_best_tile(machine, product.micro, product.is_in_panels, width, _roughly(rows)))
    *outer, length = product.depth
    runs = prod(outer)
    is_transposed = product.left.strides[-2:] == (1, 0) and product.left_steps[-1] > 1
    most = _MAX_TRANSPOSED_DEPTH if is_transposed else MAX_DEPTH
    block_length = ceil_div(length, ceil_div(length, most))
    block_runs = 1 if block_length < length else ceil_div(runs, ceil_div(runs, most // length))
    depth = block_runs * block_length

    is_ready = product.is_in_panels or (
        product.right.strides[-1] == 1
        and not product.widens_right
        and columns % tile.lanes == 0
        and (0 < product.right_step <= tile.columns or rows <= _FEW_ROWS)
    )
    is_matrix = len(kernel.rows) == 1 and not outer
    is_spread = product.left_steps[0] * size >= _FAR_APART
    packs_left = is_transposed and is_matrix and is_spread and columns > tile.columns
    # Panels get half of the cache, or a quarter while the next ones arrive. Unfinished sums get a
    # quarter too.
    room = machine.l2_bytes // size // 4
    most_columns = room * (1 if product.is_in_panels else 2) // _roughly(depth)
    most_sums = None if depth == runs * length else room
    packing = _PACK_CYCLES if product.right.strides[-1] == 1 else 2 * _PACK_CYCLES
    costs = _Costs(
        left=_PACK_CYCLES / tile.rows if packs_left else _STREAM_CYCLES / tile.lanes,
        right=_STREAM_CYCLES if is_ready else packing,
        epilogue=body_cycles(kernel.body),
    )
    extents = map(_roughly, (prod(kernel.batch), rows, columns, runs * length))
    down, across, cycles = _best_cut(tile, costs, threads, most_sums, most_columns, *extents)
    block_rows, block_columns = _height(tile.rows, down, rows), _width(tile, across, columns)
    return Blocking(
        tile, packs_left, not is_ready, block_runs, block_length, block_rows, block_columns, cycles
    )


@opaque
def _roughly(extent: int) -> int:
    """`extent` rounded up to four binary digits. Searches go by that, so few need to be made."""
    return round_up(extent, 1 << max(extent.bit_length() - 4, 0))


@opaque
@lru_cache(_SEARCHES)
def _best_tile(
    machine: Machine, micro: MicroKernel, exactly: bool, columns: int, rows: int
) -> Tile:
    return Tile.best_for(micro, rows, columns, machine, exactly=exactly)


@opaque
def _height(tile_rows: int, parts: int, rows: int) -> int:
    """Equal blocks all end in the same short tile. Otherwise only the last may have one."""
    return rows // parts if rows % parts == 0 else round_up(ceil_div(rows, parts), tile_rows)


def _width(tile: Tile, parts: int, columns: int) -> int:
    return ceil_div(ceil_div(columns, tile.columns), parts) * tile.columns


class _Costs(NamedTuple):
    """In cycles: fetching an element of the left operand, a vector of the right, and the body."""

    left: float
    right: float
    epilogue: float


@opaque
@lru_cache(_SEARCHES)
def _best_cut(
    tile: Tile,
    costs: _Costs,
    threads: int,
    most_sums: int | None,
    most_columns: int,
    batch: int,
    rows: int,
    all_columns: int,
    depth: int,
) -> tuple[int, int, float]:
    """The numbers of row blocks and column blocks that finish soonest, and the cycles in all.

    More row blocks fetch the right operand more often, and more column blocks the left one.
    """

    def counts(units: int, most: int) -> list[int]:
        fewest = ceil_div(units, max(most, 1))
        even = (round_up(fewest, threads) * n for n in (1, 2, 4, 8))
        return sorted({*even, *(fewest * n for n in (1, 2, 3, 4))})

    options = []
    for count in counts(ceil_div(all_columns, tile.columns), most_columns // tile.columns):
        columns = _width(tile, count, all_columns)
        vectors = ceil_div(min(columns, all_columns), tile.lanes)
        row_cycles = vectors * (depth / 2 + costs.epilogue) + depth * costs.left
        most = int(LONGEST_TASK / row_cycles)
        if most_sums is not None:
            most = min(most, most_sums // columns)
        for parts in counts(rows, most):
            height = _height(tile.rows, parts, rows)
            wasted = max(_SHORTEST - height % tile.rows, 0) if height % tile.rows else 0
            each = (height + wasted) * row_cycles + depth * vectors * costs.right + _TASK_CYCLES
            tasks = batch * ceil_div(rows, height) * ceil_div(all_columns, columns)
            turns = (
                ceil_div(tasks, threads) + min(threads - 1, _LAGGING_THREADS) / _LAGGING_THREADS / 2
            )
            elapsed = each * turns + (tasks > 1) * PARALLEL_FROM / 4
            if batch * ceil_div(rows, height) % threads and columns < all_columns:
                elapsed += height * _SHARED_ROW_CYCLES
            options.append((elapsed, parts, count, each * tasks))
    return min(options, key=lambda option: option[0])[1:]
