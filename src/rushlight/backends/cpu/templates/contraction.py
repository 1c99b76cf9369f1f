"""The contraction template, which serves matmul, direct convolution and their gradients.

A task takes a block of rows and columns. For each block of the depth it packs the right operand
into panels that stay in the second-level cache, and sweeps the tile over them. The left operand is
read where it lies, so a convolution's windows are never copied. The epilogue runs on each strip of
finished rows while that is still in the first-level cache.
"""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

from rushlight.backends.cpu.codegen.builder import KernelBuilder
from rushlight.backends.cpu.codegen.loops import Cursor, each_point, unravel
from rushlight.backends.cpu.codegen.pointers import Pointer, dot
from rushlight.backends.cpu.codegen.values import I64, POINTER, Int, Value, type_of
from rushlight.backends.cpu.launch import (
    LONGEST_TASK,
    PARALLEL_FROM,
    Fixed,
    Launch,
    Operand,
    ceil_div,
    round_up,
)
from rushlight.backends.cpu.machine import Machine
from rushlight.backends.cpu.templates.body import BodyEmitter, body_cycles
from rushlight.backends.cpu.templates.tile import Tile
from rushlight.planner.access import POSITIONS
from rushlight.planner.kernels import WRITES, ContractionKernel

# Sums are formed in blocks no deeper than this, which bounds both their error and a panel's size.
MAX_DEPTH = 1024
# With more rows than this, the tile is swept over a panel often enough to repay packing it.
_FEW_ROWS = 24
# In cycles: packing one vector, streaming one cache line of the left operand, and starting a task.
_PACK_CYCLES, _STREAM_CYCLES, _TASK_CYCLES = 4, 3, 400
_MAX_TILE_ROWS, _LINE_BYTES = 16, 64


class Blocking(NamedTuple):
    rows: Any
    columns: Any
    # The depth is stretches, or *runs*, of the innermost depth loop. A block is part of one run, or
    # several whole ones.
    runs: Any
    length: Any


class Parameters(NamedTuple):
    body: Any
    operands: tuple[Operand, ...]
    # Which of the operands are long streams of memory.
    streams: Any
    left: Operand
    right: Operand
    batch: tuple[Any, ...]
    rows: tuple[Any, ...]
    row_count: Any
    columns: Any
    depth: tuple[Any, ...]
    left_steps: tuple[Any, ...]
    right_step: Any
    block: Blocking
    tile_rows: Any
    tile_columns: Any
    # The routines for whole tiles and those at the last columns, then the same at the last rows.
    tiles: tuple[Any, ...]
    # The packing routine and the stride that it takes, if the right operand is packed.
    pack: tuple[Any, ...]
    # Where the sums and the panels are in scratch memory, and how far apart strips of sums are.
    sums_at: Any
    panels_at: Any
    strip_step: Any


def schedule(kernel: ContractionKernel, machine: Machine, threads: int) -> Launch:
    product, rows, columns = kernel.product, prod(kernel.rows), kernel.columns
    size = product.left.block.dtype.itemsize
    tile = Tile.best_for(type_of(product.left.block.dtype), rows, columns, machine)
    *outer, length = product.depth
    runs = prod(outer)
    block_length = ceil_div(length, ceil_div(length, MAX_DEPTH))
    block_runs = 1 if block_length < length else ceil_div(runs, ceil_div(runs, MAX_DEPTH // length))
    block_depth = block_runs * block_length
    is_shallow = block_depth == runs * length

    is_transposed = product.right.strides[-1] != 1
    is_panel = product.right_step <= tile.columns and product.right_step > 0
    packs = is_transposed or columns % tile.lanes > 0 or not (is_panel or rows <= _FEW_ROWS)
    # Panels get half of the cache, and unfinished sums a quarter.
    most_columns = max(machine.l2_bytes // 2 // (block_depth * size), tile.columns)
    most_sums = None if is_shallow else machine.l2_bytes // 4 // size
    block_rows, block_columns, cycles = _blocks(
        kernel, tile, packs, most_columns, most_sums, threads
    )

    sums_at = round_up(8 * block_runs, 64)
    strip = tile.rows * block_columns
    panels_at = sums_at + size * strip * (1 if is_shallow else block_rows // tile.rows)
    axis = len(kernel.shape) - 1
    short = tile.shortened(rows)
    pack_step = product.right.strides[-1] if is_transposed else product.right_step
    parameters = Parameters(
        Fixed(kernel.body),
        tuple(Operand.of(access, axis) for access in kernel.operands),
        Fixed(_streams(kernel)),
        Operand.of(product.left),
        Operand.of(product.right),
        kernel.batch,
        kernel.rows,
        rows,
        columns,
        product.depth,
        product.left_steps,
        product.right_step,
        Blocking(block_rows, block_columns, block_runs, block_length),
        tile.rows,
        tile.columns,
        tuple(
            _used(t, rows, columns).routine
            for t in (tile, tile.narrowed(columns), short, short.narrowed(columns))
        ),
        (tile.packer(transposes=is_transposed), pack_step) if packs else (),
        sums_at,
        panels_at,
        0 if is_shallow else block_columns,
    )
    tasks = prod(kernel.batch) * ceil_div(rows, block_rows) * ceil_div(columns, block_columns)
    scratch = panels_at + packs * size * block_depth * block_columns
    return Launch(_emit, parameters, tasks, cycles, scratch)


def _streams(kernel: ContractionKernel) -> tuple[int, ...]:
    return tuple(
        at
        for at, x in enumerate(kernel.operands)
        if x.strides[-1] == 1 and any(x.strides[len(kernel.batch) : -1])
        if x.block is not POSITIONS and not x.indexed
    )


def _used(tile: Tile, rows: int, columns: int) -> Tile:
    """`tile`, or if the product is too small to need it, one that is compiled anyway."""
    tile = tile.shortened(rows) if rows < tile.rows else tile
    return tile.narrowed(columns) if columns < tile.columns else tile


def _blocks(
    kernel: ContractionKernel,
    tile: Tile,
    packs: bool,
    most_columns: int,
    most_sums: int | None,
    threads: int,
) -> tuple[int, int, float]:
    """The rows and columns of a task that finish soonest, and the cycles of all tasks together.

    More row blocks pack the right operand more often; more column blocks stream the left one more
    often. The choice does not change any sum.
    """
    depth, batch, epilogue = (
        prod(kernel.product.depth),
        prod(kernel.batch),
        body_cycles(kernel.body),
    )
    strips, panels = ceil_div(prod(kernel.rows), tile.rows), ceil_div(kernel.columns, tile.columns)

    def sizes(units: int, most: int) -> list[int]:
        fewest = ceil_div(units, max(most, 1))
        counts = {
            fewest,
            *(round_up(fewest, threads) * n for n in (1, 2, 4)),
            *(fewest * n for n in (2, 3, 4)),
        }
        return sorted({ceil_div(units, count) for count in counts}, reverse=True)

    options = []
    for wide in sizes(panels, most_columns // tile.columns):
        vectors = min(wide * tile.vectors, ceil_div(kernel.columns, tile.lanes))
        strip_cycles = tile.rows * (
            vectors * (depth / 2 + epilogue) + depth / tile.lanes * _STREAM_CYCLES
        )
        most = int(LONGEST_TASK / strip_cycles)
        if most_sums is not None:
            most = min(most, most_sums // (tile.rows * wide * tile.columns))
        for tall in sizes(strips, most):
            each = tall * strip_cycles + packs * depth * vectors * _PACK_CYCLES + _TASK_CYCLES
            tasks = batch * ceil_div(strips, tall) * ceil_div(panels, wide)
            # Threads never run quite level, and the last task shows it.
            elapsed = (
                each * (ceil_div(tasks, threads) + (threads > 1) / 16)
                + (tasks > 1) * PARALLEL_FROM / 4
            )
            options.append((elapsed, tall * tile.rows, wide * tile.columns, each * tasks))
    return min(options, key=lambda option: option[0])[1:]


def _emit(k: KernelBuilder, p: Parameters, task: Value, scratch: Pointer) -> None:
    block, element = p.block, p.left.address.element
    grid = (*p.batch, ceil_div(p.row_count, block.rows), ceil_div(p.columns, block.columns))
    *batch, row_block, column_block = unravel(k, task, grid)
    first_row, first_column = row_block * block.rows, column_block * block.columns
    end_row = k.smaller(first_row + block.rows, p.row_count)
    width = k.smaller(block.columns, p.columns - first_column)
    left = p.left.address + dot(batch, p.left.strides[: len(batch)])
    right = p.right.address + dot(
        [*batch, first_column], [*p.right.strides[: len(batch)], p.right.strides[-1]]
    )

    starts, row_addresses = scratch.cast(I64), Pointer.on_stack(k, POINTER, _MAX_TILE_ROWS)
    sums, panels = ((scratch + at).cast(element) for at in (p.sums_at, p.panels_at))
    *outer, length = p.depth
    run_count = prod(outer)
    lanes = k.machine.lanes
    epilogue = BodyEmitter(k, p.body, p.operands, len(p.batch) + len(p.rows), lanes)
    streams = [
        (x, Pointer.on_stack(k, POINTER, _MAX_TILE_ROWS))
        for x in map(p.operands.__getitem__, p.streams)
    ]
    writes = [at for at, step in enumerate(p.body) if step.op in WRITES]
    (product,) = (at for at, step in enumerate(p.body) if step.op == "product")

    with k.loop(0, run_count, block.runs) as first_run, k.loop(0, length, block.length) as skipped:
        runs = k.smaller(block.runs, run_count - first_run)
        stretch = k.smaller(block.length, length - skipped)
        done = first_run * length + skipped
        is_last = (done + runs * stretch).equals(length * run_count)
        filled = k.variable(0)
        with each_point(k, outer, first_run, first_run + runs) as run:
            starts[filled.get()] = dot([*run, skipped], p.left_steps)
            filled.set(filled.get() + 1)

        per_column: Int
        matrix = right + done * p.right_step
        if p.pack:
            pack, step = p.pack
            k.run(
                pack,
                matrix.address,
                step,
                runs * stretch,
                width,
                panels.address,
                p.tile_columns,
            )
            matrix, panel_step, per_column = panels, p.tile_columns, runs * stretch
        else:
            panel_step, per_column = p.right_step, 1

        reading, finishing = Cursor(k, p.rows, first_row), Cursor(k, p.rows, first_row)
        with k.loop(first_row, end_row, p.tile_rows) as row:
            height = k.smaller(p.tile_rows, end_row - row)
            with k.loop(height) as i:
                address = (left + dot(reading.get(), p.left.strides[len(batch) : -1])).address
                # A tile of even height may need one row more, and repeats the last.
                row_addresses[i] = row_addresses[i + 1] = address
                for stream, lines in streams:
                    lines[i] = (
                        stream.address + dot([*batch, *reading.get(), first_column], stream.strides)
                    ).address
                reading.advance()
            strip = sums + (row - first_row) * p.strip_step
            is_short = height < p.tile_rows
            whole, narrow = (k.select(is_short, p.tiles[n + 2], p.tiles[n]) for n in (0, 1))
            with k.loop(0, width, p.tile_columns) as column:
                # What the epilogue will touch arrives from memory while the tile computes.
                with k.when(is_last), k.loop(height) as i:
                    for stream, lines in streams:
                        element = stream.address.element
                        with k.loop(
                            0, p.tile_columns, _LINE_BYTES * 8 // max(element.bits, 8)
                        ) as ahead:
                            (Pointer(lines[i], element) + (column + ahead)).prefetch()
                k.run(
                    k.select(width - column < p.tile_columns, narrow, whole),
                    *(row_addresses.address, starts.address, runs, stretch, p.left_steps[-1]),
                    *((matrix + column * per_column).address, panel_step),
                    *((strip + column).address, block.columns, done),
                )
            with k.when(is_last), k.loop(height) as i:
                line = strip + (i * block.columns - first_column)
                span = first_column, first_column + width
                fetch = {product: lambda position: (line + position).load(lanes)}
                epilogue.sweep(writes, [*batch, *finishing.get(), 0], span, provided=fetch)
                finishing.advance()
