"""How a contraction is cut into tiles, blocks and tasks, from a model of the caches and threads.

Only the blocks of the depth affect the order of a sum, and they do not depend on threads.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

from rushlight.backends.cpu.launch import LONGEST_TASK, PARALLEL_FROM
from rushlight.backends.cpu.templates.sweep import body_cycles
from rushlight.backends.cpu.templates.tile import Tile
from rushlight.codegen.loops import ceil_div, round_up
from rushlight.codegen.machine import Machine
from rushlight.codegen.values import type_of
from rushlight.compiler.ir.kernels import ContractionKernel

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
    size = product.left.block.dtype.itemsize
    tile = Tile.best_for(
        type_of(product.left.block.dtype),
        rows,
        product.right_step if product.is_in_panels else columns,
        machine,
        exactly=product.is_in_panels,
    )
    *outer, length = product.depth
    runs = prod(outer)
    is_transposed = product.left.strides[-2] == 1 and product.left_steps[-1] > 1
    most = _MAX_TRANSPOSED_DEPTH if is_transposed else MAX_DEPTH
    block_length = ceil_div(length, ceil_div(length, most))
    block_runs = 1 if block_length < length else ceil_div(runs, ceil_div(runs, most // length))
    depth = block_runs * block_length

    is_ready = product.is_in_panels or (
        product.right.strides[-1] == 1
        and columns % tile.lanes == 0
        and (0 < product.right_step <= tile.columns or rows <= _FEW_ROWS)
    )
    is_matrix = len(kernel.rows) == 1 and not outer
    is_spread = product.left_steps[0] * size >= _FAR_APART
    packs_left = is_transposed and is_matrix and is_spread and columns > tile.columns
    # Panels get half of the cache, or a quarter while the next ones arrive. Unfinished sums get a
    # quarter too.
    room = machine.l2_bytes // size // 4
    most_columns = max(room * (1 if product.is_in_panels else 2) // depth, tile.columns)
    most_sums = None if depth == runs * length else room
    packing = _PACK_CYCLES if product.right.strides[-1] == 1 else 2 * _PACK_CYCLES
    per_vector = _STREAM_CYCLES if is_ready else packing
    tasks = _tasks(kernel, tile, per_vector, packs_left, most_columns, most_sums, threads)
    return Blocking(tile, packs_left, not is_ready, block_runs, block_length, *tasks)


def _tasks(
    kernel: ContractionKernel,
    tile: Tile,
    right_cycles: float,
    packs_left: bool,
    most_columns: int,
    most_sums: int | None,
    threads: int,
) -> tuple[int, int, float]:
    """The rows and columns of a task that finish soonest, and the cycles of all tasks together.

    More row blocks fetch the right operand more often, at `right_cycles` a vector. More column
    blocks fetch the left one more often.
    """
    depth, batch, rows = prod(kernel.product.depth), prod(kernel.batch), prod(kernel.rows)
    panels, epilogue = ceil_div(kernel.columns, tile.columns), body_cycles(kernel.body)
    left_cycles = _PACK_CYCLES / tile.rows if packs_left else _STREAM_CYCLES / tile.lanes

    def counts(units: int, most: int) -> list[int]:
        fewest = ceil_div(units, max(most, 1))
        even = (round_up(fewest, threads) * n for n in (1, 2, 4))
        return sorted({*even, *(fewest * n for n in (1, 2, 3, 4))})

    options = []
    for count in counts(panels, most_columns // tile.columns):
        columns = ceil_div(panels, count) * tile.columns
        vectors = ceil_div(min(columns, kernel.columns), tile.lanes)
        row_cycles = vectors * (depth / 2 + epilogue) + depth * left_cycles
        most = int(LONGEST_TASK / row_cycles)
        if most_sums is not None:
            most = min(most, most_sums // columns)
        for parts in counts(rows, most):
            # Equal blocks all end in the same short tile. Otherwise only the last may have one.
            is_equal = rows % parts == 0
            height = rows // parts if is_equal else round_up(ceil_div(rows, parts), tile.rows)
            wasted = max(_SHORTEST - height % tile.rows, 0) if height % tile.rows else 0
            each = (height + wasted) * row_cycles + depth * vectors * right_cycles + _TASK_CYCLES
            tasks = batch * ceil_div(rows, height) * ceil_div(kernel.columns, columns)
            # Threads never run quite level, and the last task shows it.
            turns = ceil_div(tasks, threads) + (threads > 1) / 16
            elapsed = each * turns + (tasks > 1) * PARALLEL_FROM / 4
            if batch * ceil_div(rows, height) % threads and columns < kernel.columns:
                elapsed += height * _SHARED_ROW_CYCLES
            options.append((elapsed, height, columns, each * tasks))
    return min(options, key=lambda option: option[0])[1:]
