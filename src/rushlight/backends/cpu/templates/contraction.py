"""The contraction template, which serves matmul, direct convolution and their gradients.

A task takes a block of rows and columns. For each block of the depth it packs the right operand
into panels that stay in the second-level cache, and sweeps the tile over them, a *strip* of rows at
a time. The left operand is read where it lies unless it is transposed, so a convolution's windows
are never copied. The epilogue runs on each finished strip while that is in the first-level cache.
A depthwise convolution differs only in its tile, which loads vectors of the left operand too.
"""

from __future__ import annotations

from math import prod
from typing import Generic, NamedTuple

from rushlight.backends.cpu.jit import Routine
from rushlight.backends.cpu.launch import Launch, Operand, R
from rushlight.backends.cpu.templates.blocking import Blocking, blocking
from rushlight.backends.cpu.templates.sweep import Sweeper, Unrolling
from rushlight.backends.cpu.templates.tile import MAX_ROWS, Tile
from rushlight.codegen.builder import KernelBuilder
from rushlight.codegen.loops import Cursor, ceil_div, round_up, unravel
from rushlight.codegen.machine import Machine
from rushlight.codegen.parameters import fixed
from rushlight.codegen.pointers import LINE_BYTES, Pointer, dot
from rushlight.codegen.values import I64, POINTER, Int, N, Value, type_of
from rushlight.compiler.ir.kernels import WRITES, Body, ContractionKernel
from rushlight.compiler.target import MicroKernel
from rushlight.ir.symbols import smaller

# So many strips of a transposed left operand are packed at a time, which uses whole cache lines.
_PACKED_STRIPS = 8
# A tile of less depth than this is over before anything that it prefetched could arrive.
_PREFETCHING_DEPTH = 32


class Sizes(NamedTuple, Generic[N]):
    rows: N
    columns: N


class Packer(NamedTuple, Generic[N, R]):
    """A packing routine, the stride that it takes, and where it writes in scratch memory."""

    routine: R
    step: N
    at: N


class ContractionParameters(NamedTuple, Generic[N, R]):
    body: Body
    operands: tuple[Operand, ...]
    unrolling: Unrolling
    # Which of the operands are long streams of memory.
    streams: tuple[int, ...]
    # Whether there is no epilogue, and whole tiles can be stored straight into the result.
    is_direct: bool
    is_depthwise: bool
    micro: MicroKernel
    left: Operand
    right: Operand
    batch: tuple[N, ...]
    rows: tuple[N, ...]
    depth: tuple[N, ...]
    # Under split-K, the length of the first depth loop over all the pieces.
    whole_depth: N | None
    left_steps: tuple[N, ...]
    right_step: N
    whole: Sizes[N]
    block: Sizes[N]
    block_runs: N
    block_length: N
    tile: Sizes[N]
    # The routines for whole tiles and those at the last columns, then the same at the last rows.
    tiles: tuple[R, ...]
    left_packer: Packer[N, R] | None
    right_packer: Packer[N, R] | None
    # How many bytes of the next prepacked panel each strip prefetches, for each step of the depth.
    prefetch_share: N | None
    # Where the sums are in scratch memory, and how far apart the rows of different strips are.
    sums_at: N
    strip_step: N


_InKernel = ContractionParameters[Value, Value]


def schedule(kernel: ContractionKernel, machine: Machine, threads: int) -> Launch:
    product, rows, columns = kernel.product, prod(kernel.rows), kernel.columns
    block, size = blocking(kernel, machine, threads), product.micro.total.itemsize
    tile, depth, axis = block.tile, block.runs * block.length, len(kernel.shape) - 1
    is_shallow = depth == prod(product.depth)

    sums_at = round_up(8 * block.runs, LINE_BYTES)
    strip_count = ceil_div(block.rows, tile.rows)
    strips_at = sums_at + size * block.columns * tile.rows * (1 if is_shallow else strip_count)
    strips = block.packs_left * size * _PACKED_STRIPS * _pitch(depth, tile.rows)
    panels_at = round_up(strips_at + strips, LINE_BYTES)
    left_packer = Packer(tile.strip_packer, product.left_steps[-1], strips_at)
    transposes = product.right.strides[-1] != 1
    narrow = product.right.block.dtype if product.widens_right else None
    right_step = product.right.strides[-1] if transposes else product.right_step
    right_packer = Packer(tile.packer(transposes=transposes, source=narrow), right_step, panels_at)

    operands = tuple(Operand.of(access, axis) for access in kernel.operands)
    sweeps = [n / machine.lanes for n in (columns, smaller(block.columns, columns))]
    prefetches = product.is_in_panels and not product.is_depthwise
    parameters = ContractionParameters(
        body=fixed(kernel.body),
        operands=operands,
        unrolling=fixed(Unrolling.best_for(kernel.body, operands, axis, sweeps, block.cycles)),
        streams=fixed(_streams(kernel)),
        is_direct=fixed(_is_direct(kernel) and columns % tile.lanes == 0),
        is_depthwise=fixed(product.is_depthwise),
        micro=fixed(product.micro),
        left=Operand.of(product.left),
        right=Operand.of(product.right),
        batch=kernel.batch,
        rows=kernel.rows,
        depth=product.depth,
        whole_depth=kernel.whole,
        left_steps=product.left_steps,
        right_step=product.right_step,
        whole=Sizes(rows, columns),
        block=Sizes(block.rows, block.columns),
        block_runs=block.runs,
        block_length=block.length,
        tile=Sizes(tile.rows, tile.columns),
        tiles=_tile_routines(kernel, block, prefetches=prefetches),
        left_packer=left_packer if block.packs_left else None,
        right_packer=right_packer if block.packs_right else None,
        prefetch_share=ceil_div(size * tile.columns, strip_count) if prefetches else None,
        sums_at=sums_at,
        strip_step=0 if is_shallow else block.columns,
    )
    tasks = prod(kernel.batch) * ceil_div(rows, block.rows) * ceil_div(columns, block.columns)
    scratch = panels_at + block.packs_right * size * depth * block.columns
    return Launch(_emit, parameters, tasks, block.cycles, scratch)


def _pitch(depth: N, height: N) -> N:
    """How far apart packed strips are. The gap takes what the last store spills over."""
    return depth * height + 16


def _streams(kernel: ContractionKernel) -> tuple[int, ...]:
    return tuple(
        at
        for at, x in enumerate(kernel.operands)
        if x.strides[-1] == 1 and any(x.strides[len(kernel.batch) : -1])
        if x.block.kind != "positions" and not x.indexed
    )


def _is_direct(kernel: ContractionKernel) -> bool:
    is_bare = [step.op for step in kernel.body] == ["product", "store"]
    return is_bare and len(kernel.rows) == 1 and kernel.operands[0].strides[-1] == 1


def _tile_routines(
    kernel: ContractionKernel, block: Blocking, *, prefetches: bool
) -> tuple[Routine, ...]:
    rows, columns, product = prod(kernel.rows), kernel.columns, kernel.product
    tallest = smaller(rows, block.rows)

    def routine(tile: Tile, *, is_last: bool) -> Routine:
        # One that the product is too small to need is replaced by one that is compiled anyway.
        tile = tile.shortened(tallest) if tallest < tile.rows else tile
        is_last = is_last or columns < tile.columns
        tile = tile.narrowed(columns) if is_last else tile
        if product.is_depthwise:
            is_ragged = is_last and columns % tile.lanes > 0
            return tile.depthwise_routine(product.left.block.dtype, is_ragged=is_ragged)
        return tile.routine(prefetches=prefetches)

    heights = block.tile, block.tile.shortened((rows - 1) % block.rows + 1)
    return tuple(routine(tile, is_last=is_last) for tile in heights for is_last in (False, True))


def _emit(k: KernelBuilder, p: _InKernel, number: Value, scratch: Pointer) -> None:
    task = _Task(k, p, number, scratch)
    *outer, length = task.p.depth
    with k.loop(0, prod(outer), p.block_runs) as run, k.loop(0, length, p.block_length) as skipped:
        depth = task.depth_block(run, skipped)
        panels = task.panels(depth)
        reading, finishing = (Cursor(k, p.rows, task.first_row) for _ in range(2))
        with k.loop(task.first_row, task.end_row, p.tile.rows) as row:
            height = k.smaller(p.tile.rows, task.end_row - row)
            task.find_rows(reading, height)
            if p.left_packer:
                task.pack_rows(p.left_packer, row, depth)
            sums, step = task.sums + (row - task.first_row) * p.strip_step, p.block.columns
            needs_epilogue = depth.is_last
            if p.is_direct:
                # A tile of even height writes one row too many for an odd strip.
                is_odd, (result,) = (height & 1).differs(0), p.operands
                place = result.address + dot([*task.batch, row, task.first_column], result.strides)
                sums = Pointer(k.select(is_odd, sums.address, place.address), sums.element)
                step = k.select(is_odd, step, result.strides[-2])
                needs_epilogue &= is_odd
            task.multiply(row, height, depth, panels, sums, step)
            with k.when(needs_epilogue):
                task.finish(Cursor(k, p.rows, row) if p.is_direct else finishing, height, sums)


class _Depth(NamedTuple):
    """A block of the depth: `runs` stretches of `length`, after `done` earlier steps."""

    runs: Value
    length: Value
    done: Value
    is_last: Value


class _Panels(NamedTuple):
    """The panel for a column begins `per_column` times that into `start`."""

    start: Pointer
    step: Value
    per_column: Int


class _Task:
    """One block of rows and columns."""

    def __init__(self, k: KernelBuilder, p: _InKernel, number: Value, scratch: Pointer) -> None:
        self._element = word = type_of(p.micro.total)
        if p.micro.group > 1:
            left, right = (x._replace(address=x.address.cast(word)) for x in (p.left, p.right))
            p = p._replace(left=left, right=right)
        self.k, self.p, self._scratch = k, p, scratch
        grid = (*p.batch, *map(ceil_div, p.whole, p.block))
        *self.batch, row_block, column_block = unravel(k, number, grid)
        if p.whole_depth is not None:
            length = k.smaller(p.depth[0], p.whole_depth - self.batch[0] * p.depth[0])
            self.p = p._replace(depth=(length, *p.depth[1:]))
        self.first_row, self.first_column = row_block * p.block.rows, column_block * p.block.columns
        self.end_row = k.smaller(self.first_row + p.block.rows, p.whole.rows)
        self._width = k.smaller(p.block.columns, p.whole.columns - self.first_column)
        self.sums = self._in_scratch(p.sums_at)
        # Where each run begins within a row, and where each row of the strip and its streams is.
        self._starts = scratch.cast(I64)
        self._rows = Pointer.on_stack(k, POINTER, MAX_ROWS + 1)
        self._streams = [
            (p.operands[at], Pointer.on_stack(k, POINTER, MAX_ROWS)) for at in p.streams
        ]

    def _in_scratch(self, at: Value) -> Pointer:
        return (self._scratch + at).cast(self._element)

    def depth_block(self, first_run: Value, skipped: Value) -> _Depth:
        k, p, (*outer, whole_length) = self.k, self.p, self.p.depth
        runs = k.smaller(p.block_runs, prod(outer) - first_run)
        length = k.smaller(p.block_length, whole_length - skipped)
        with Cursor(k, outer, first_run).walk(runs) as (number, run):
            self._starts[number] = 0 if p.left_packer else dot([*run, skipped], p.left_steps)
        done = first_run * whole_length + skipped
        return _Depth(runs, length, done, (done + runs * length).equals(prod(p.depth)))

    def panels(self, depth: _Depth) -> _Panels:
        p, steps = self.p, depth.runs * depth.length
        corner: list[Int] = [*self.batch, *[0] * len(p.rows), self.first_column]
        matrix = p.right.address + dot(corner, p.right.strides) + depth.done * p.right_step
        if p.right_packer is None:
            return _Panels(matrix, p.right_step, p.right.strides[-1])
        pack, step, at = p.right_packer
        packed = self._in_scratch(at)
        self.k.run(pack, matrix.address, step, steps, self._width, packed.address, p.tile.columns)
        return _Panels(packed, p.tile.columns, steps)

    def find_rows(self, cursor: Cursor, height: Value) -> None:
        with cursor.walk(height) as (i, row):
            left = self.p.left.address + dot([*self.batch, *row, 0], self.p.left.strides)
            # A tile of even height may need one row more, and repeats the last.
            self._rows[i] = self._rows[i + 1] = left.address
            for stream, lines in self._streams:
                place = stream.address + dot([*self.batch, *row, self.first_column], stream.strides)
                lines[i] = place.address

    def pack_rows(self, packer: Packer[Value, Value], row: Value, depth: _Depth) -> None:
        """Point the tile at a packed copy of this strip, which is made along with the next few."""
        k, p, (pack, step, at) = self.k, self.p, packer
        strips, pitch = self._in_scratch(at), _pitch(depth.length, p.tile.rows)
        number = (row - self.first_row) // p.tile.rows % _PACKED_STRIPS
        with k.when(number.equals(0)):
            source = Pointer(self._rows[0], self._element) + depth.done * step
            count = k.smaller(p.tile.rows * _PACKED_STRIPS, self.end_row - row)
            k.run(pack, source.address, step, depth.length, count, strips.address, pitch)
        with k.loop(p.tile.rows) as i:
            self._rows[i] = (strips + (number * pitch + i)).address

    def multiply(
        self, row: Value, height: Value, depth: _Depth, panels: _Panels, sums: Pointer, step: Value
    ) -> None:
        """Sweep the tile along a strip, adding to rows of `sums` that are `step` apart."""
        k, p = self.k, self.p
        is_short = height < p.tile.rows
        whole, narrow = (k.select(is_short, p.tiles[n + 2], p.tiles[n]) for n in (0, 1))
        left_step = p.tile.rows if p.left_packer else p.left_steps[-1]
        left = self._rows.address, self._starts.address, depth.runs, depth.length, left_step
        strips_done = (row - self.first_row) // p.tile.rows
        with k.loop(0, self._width, p.tile.columns) as column:
            panel, more = panels.start + column * panels.per_column, []
            if p.is_depthwise:
                more = [self.first_column + column, self._width - column]
            if (share := p.prefetch_share) is not None:
                later = (panel + p.block.columns * panels.per_column).cast(self._scratch.element)
                more = [
                    (later + strips_done * share * depth.runs * depth.length).address,
                    share,
                ]
            if self._streams:
                with k.when(depth.is_last & (depth.runs * depth.length >= _PREFETCHING_DEPTH)):
                    self._prefetch_streams(height, column)
            tile = k.select(self._width - column < p.tile.columns, narrow, whole)
            result = (sums + column).address, step, depth.done
            k.run(tile, *left, panel.address, panels.step, *result, *more)

    def _prefetch_streams(self, height: Value, column: Value) -> None:
        """What the epilogue will touch arrives from memory while the tile computes."""
        machine = self.k.machine
        widest = machine.registers // 8 * machine.vector_bytes * 8 // self._element.bits
        with self.k.loop(height) as i:
            for stream, lines in self._streams:
                line = Pointer(lines[i], stream.address.element) + column
                for ahead in range(0, widest, line.per_line):
                    (line + ahead).prefetch()

    def finish(self, cursor: Cursor, height: Value, sums: Pointer) -> None:
        """Run the epilogue on a strip of finished sums."""
        k, p, lanes = self.k, self.p, self.k.machine.lanes
        axis = len(p.batch) + len(p.rows)
        epilogue = Sweeper(k, p.body, p.operands, axis, lanes, p.unrolling)
        writes = [at for at, step in enumerate(p.body) if step.op in WRITES]
        (product,) = (at for at, step in enumerate(p.body) if step.op == "product")
        span = self.first_column, self.first_column + self._width
        with cursor.walk(height) as (i, row):
            line = sums + (i * p.block.columns - self.first_column)
            fetch = {product: lambda position: (line + position).load(lanes)}
            epilogue.sweep(writes, [*self.batch, *row, 0], span, provided=fetch)
