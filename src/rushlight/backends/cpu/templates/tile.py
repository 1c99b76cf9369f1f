"""The register tile that every contraction runs on, and the packing that feeds it.

Both are routines of their own, so they are compiled once and not for each epilogue.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from rushlight.backends.cpu.jit import Routine, routine
from rushlight.codegen.builder import KernelBuilder, Local
from rushlight.codegen.casts import convert
from rushlight.codegen.dots import multiply_add
from rushlight.codegen.loops import ceil_div
from rushlight.codegen.machine import Machine
from rushlight.codegen.pointers import Pointer
from rushlight.codegen.values import I64, POINTER, U8, Value, ValueType, type_of
from rushlight.compiler.target import MicroKernel
from rushlight.ir.dtypes import DType, float32, float64, uint8, uint16
from rushlight.ir.symbols import opaque

# Each row of the left operand takes a general register, and x86-64 has no more to spare.
MAX_ROWS = 10
# Packing asks for its source this many rows before it needs it.
ROWS_AHEAD = 4
_TILE_TYPES = (POINTER, POINTER, I64, I64, I64, POINTER, I64, POINTER, I64, I64)
_PACKER_TYPES = (POINTER, I64, I64, I64, POINTER, I64)


class Tile(NamedTuple):
    """`rows` by `vectors * lanes` sums, of words of `element`."""

    micro: MicroKernel
    rows: int
    vectors: int
    lanes: int

    @classmethod
    def best_for(
        cls, micro: MicroKernel, rows: int, columns: int, machine: Machine, *, exactly: bool = False
    ) -> Tile:
        """The tile that covers `rows` by `columns` soonest, or that is `exactly` that wide."""
        lanes = machine.vector_bytes // micro.total.itemsize
        needed = ceil_div(columns, lanes)
        is_fused = machine.has_fma if micro.total.is_float else micro.group > 1 and machine.has_vnni
        spare = 1 if is_fused else 2

        def tallest(vectors: int) -> Tile:
            most = min((machine.registers - vectors - spare) // vectors, MAX_ROWS)
            return cls(micro, most // 2 * 2, vectors, lanes)

        def cycles(tile: Tile) -> float:
            heights = [
                (tile.rows, rows // tile.rows),
                (tile.shortened(rows).rows, rows % tile.rows > 0),
            ]
            widths = [
                (tile.vectors, needed // tile.vectors),
                (needed % tile.vectors, needed % tile.vectors > 0),
            ]
            return sum(
                m * n * _step_cycles(height, width) for height, m in heights for width, n in widths
            )

        if exactly:
            return tallest(needed)
        return min(map(tallest, range(machine.registers // 8, 0, -1)), key=cycles)

    @property
    def element(self) -> ValueType:
        return type_of(self.micro.total)

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    def shortened(self, rows: int) -> Tile:
        """The tile for the last of `rows`. Only even heights exist, which halves their number."""
        return self._replace(rows=((rows - 1) % self.rows + 2) // 2 * 2)

    def narrowed(self, columns: int) -> Tile:
        """The tile for the last of `columns`."""
        return self._replace(vectors=(columns - 1) % self.columns // self.lanes + 1)

    def routine(self, *, prefetches: bool = False) -> Routine:
        return _tile_routine(prefetches, self.micro, self.lanes, self.vectors, self.rows)

    def depthwise_routine(self, source: DType, *, is_ragged: bool) -> Routine:
        """For a left operand of `source`, which if it `is_ragged` ends within the last vector."""
        return _depthwise_routine(source, is_ragged, *self)

    @property
    def strip_packer(self) -> Routine:
        return routine(_emit_strip_pack, _PACKER_TYPES, self.element, self.rows)

    def packer(self, *, transposes: bool, source: DType | None = None) -> Routine:
        """The routine that packs words, or that widens elements of `source` as it goes."""
        types, total = _PACKER_TYPES, self.micro.total
        if transposes:
            return routine(_emit_transposing_pack, types, source or total, total, self.lanes)
        return routine(_emit_pack, types, source or total, total, self.lanes, self.vectors)


def transposer(dtype: DType, machine: Machine) -> Routine:
    """The transposing packer for elements of the size of `dtype`."""
    bits = {1: uint8, 2: uint16, 4: float32, 8: float64}[dtype.itemsize]
    lanes = machine.vector_bytes // max(dtype.itemsize, 4)
    return routine(_emit_transposing_pack, _PACKER_TYPES, bits, bits, lanes)


@opaque
def _tile_routine(
    prefetches: bool, micro: MicroKernel, lanes: int, vectors: int, rows: int
) -> Routine:
    types = _TILE_TYPES + (POINTER, I64) * prefetches
    return routine(_emit_tile, types, Tile(micro, rows, vectors, lanes))


@opaque
def _depthwise_routine(
    source: DType, is_ragged: bool, micro: MicroKernel, rows: int, vectors: int, lanes: int
) -> Routine:
    tile = Tile(micro, rows, vectors, lanes)
    return routine(_emit_depthwise_tile, (*_TILE_TYPES, I64, I64), tile, source, is_ragged)


def _step_cycles(rows: int, vectors: int) -> float:
    """Two multiply-adds and two loads a cycle, with a latency of four. No load is quite free."""
    return max(rows * vectors / 2, (rows + vectors) / 2, 4) + (rows + vectors) / 20


class _Step(NamedTuple):
    """One step of the depth: where it is in each row, and the panel's vectors."""

    offset: Value
    columns: list[Value]
    sums: dict[tuple[int, int], Local]


@contextmanager
def _each_step(k: KernelBuilder, tile: Tile) -> Iterator[_Step]:
    """The loop of a tile, which keeps all of its sums in registers and then stores them.

    Each row is `runs` stretches of `length` elements, `left_step` apart, that begin at `starts`.
    With `adds`, the sums are added to what `result` holds.
    """
    starts, runs, length, left_step, panel, panel_step, *others = k.arguments[1 : len(_TILE_TYPES)]
    result, result_step, adds = others
    zero = k.constant(tile.element.times(tile.lanes), 0)
    sums = {(i, j): k.variable(zero) for i in range(tile.rows) for j in range(tile.vectors)}

    right = k.variable(panel)
    with k.loop(runs) as run:
        offset = k.variable(Pointer(starts, I64)[run])
        with k.loop(length):
            line = Pointer(right.get(), tile.element)
            columns = [(line + j * tile.lanes).load(tile.lanes) for j in range(tile.vectors)]
            yield _Step(offset.get(), columns, sums)
            right.set((line + panel_step).address)
            offset.set(offset.get() + left_step)

    places = {
        (i, j): Pointer(result, tile.element) + result_step * i + j * tile.lanes for i, j in sums
    }
    with k.when(adds.differs(0)):
        for at, total in sums.items():
            total.set(total.get() + places[at].load(tile.lanes))
    for at, total in sums.items():
        places[at].store(total.get())


def _rows(k: KernelBuilder, tile: Tile, element: ValueType) -> list[Pointer]:
    return [Pointer(Pointer(k.arguments[0], POINTER)[i], element) for i in range(tile.rows)]


def _emit_tile(k: KernelBuilder, tile: Tile) -> None:
    """Multiply some rows by a panel.

    Two more arguments, an address and a step in bytes, may name memory to prefetch meanwhile.
    """
    left, upcoming = _rows(k, tile, tile.element), k.arguments[len(_TILE_TYPES) :]
    wanted = k.variable(upcoming[0]) if upcoming else None
    with _each_step(k, tile) as (offset, columns, sums):
        for i, row in enumerate(left):
            factor = k.splat(row[offset], tile.lanes)
            for j, column in enumerate(columns):
                sums[i, j].set(multiply_add(tile.micro, sums[i, j].get(), factor, column))
        if wanted is not None:
            ahead = Pointer(wanted.get(), tile.element)
            for part in range(0, tile.columns, ahead.per_line):
                (ahead + part).prefetch(level=2)
            wanted.set((ahead.cast(U8) + upcoming[1]).address)


def _emit_depthwise_tile(k: KernelBuilder, tile: Tile, source: DType, is_ragged: bool) -> None:
    """Multiply each column of some rows by its own column of a panel.

    Two more arguments are the first column, and how many there are from there on.
    """
    first, count = k.arguments[len(_TILE_TYPES) :]
    left, lanes = [row + first for row in _rows(k, tile, type_of(source))], tile.lanes
    masks: list[Value | None] = [None] * tile.vectors
    if is_ragged:
        masks[-1] = k.lanes_below(count - (tile.columns - lanes), lanes)
    with _each_step(k, tile) as (offset, columns, sums):
        for (i, j), total in sums.items():
            given = (left[i] + offset + j * lanes).load(lanes, masks[j])
            total.set(k.fma(convert(given, source, tile.micro.total), columns[j], total.get()))


def _emit_pack(k: KernelBuilder, given: DType, wanted: DType, lanes: int, vectors: int) -> None:
    """Copy a matrix, whose rows are contiguous and `step` apart, into panels of `vectors`."""
    source, step, depth, columns, panels, _ = k.arguments
    width = vectors * lanes
    whole = columns - columns % width

    def copy(row: Value, first: Value, *, is_whole: bool) -> None:
        read = Pointer(source, type_of(given)) + (row * step + first)
        written = Pointer(panels, type_of(wanted)) + (first * depth + row * width)
        for at in range(0, width, lanes):
            if at % read.per_line == 0:
                (read + (step * ROWS_AHEAD + at)).prefetch()
            mask = None if is_whole else k.lanes_below(columns - first - at, lanes)
            (written + at).store(convert((read + at).load(lanes, mask), given, wanted))

    # A few rows at a time, so that neither the reads nor the writes are scattered line by line.
    with k.loop(0, depth, ROWS_AHEAD) as top:
        bottom = k.smaller(top + ROWS_AHEAD, depth)
        with k.loop(0, whole, width) as first, k.loop(top, bottom) as row:
            copy(row, first, is_whole=True)
        with k.when(whole < columns), k.loop(top, bottom) as row:
            copy(row, whole, is_whole=False)


def _emit_strip_pack(k: KernelBuilder, element: ValueType, height: int) -> None:
    """Copy a matrix, whose columns are contiguous and `step` apart, into strips `pitch` apart.

    Each store spills over into the next column's place, or at the end into the gap between strips.
    """
    source, step, depth, rows, strips, pitch = k.arguments
    lanes = 1 << (height - 1).bit_length()
    with k.loop(depth) as column:
        read = Pointer(source, element) + column * step
        written = k.variable((Pointer(strips, element) + column * height).address)
        with k.loop(0, rows, height) as first:
            place, mask = Pointer(written.get(), element), k.lanes_below(rows - first, lanes)
            (read + (step * 4 * ROWS_AHEAD + first)).prefetch()
            place.store((read + first).load(lanes, mask))
            written.set((place + pitch).address)


def _emit_transposing_pack(k: KernelBuilder, given: DType, wanted: DType, lanes: int) -> None:
    """Copy a matrix, whose columns are contiguous and `step` apart, into panels of `width`."""
    source, step, depth, columns, panels, width = k.arguments
    with (
        k.loop(0, columns, width) as first,
        k.loop(first, k.smaller(first + width, columns), lanes) as column,
    ):
        # Past the last column, the last is repeated; nothing reads those sums.
        reads = [
            Pointer(source, type_of(given)) + k.smaller(column + j, columns - 1) * step
            for j in range(lanes)
        ]
        written = Pointer(panels, type_of(wanted)) + (first * depth + column - first)
        whole = depth & -lanes
        with k.loop(0, whole, lanes) as row:
            for read in reads:
                (read + (row + step * lanes)).prefetch()
            square = [convert((read + row).load(lanes), given, wanted) for read in reads]
            for i, line in enumerate(transposed(k, square)):
                (written + (row + i) * width).store(line)
        with k.loop(whole, depth) as row:
            line = k.gather_lanes([read[row] for read in reads])
            (written + row * width).store(convert(line, given, wanted))


def transposed(k: KernelBuilder, square: list[Value]) -> list[Value]:
    """Interleaving the two halves `log2(n)` times transposes `n` vectors of `n` lanes."""
    n = len(square)
    halves = [
        [lane for i in range(start, start + n // 2) for lane in (i, i + n)] for start in (0, n // 2)
    ]
    for _ in range(n.bit_length() - 1):
        square = [
            k.shuffle(square[i], square[i + n // 2], picks)
            for i in range(n // 2)
            for picks in halves
        ]
    return square
