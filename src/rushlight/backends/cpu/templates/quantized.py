"""The template for products with quantised weights, which it reads where they lie.

A task first lays out its rows of the input in strips, rounding them to 8 bits if that is wanted.
Then it sweeps a tile over them for each few panels of the weights. The tile sums one group at a
time, and adds those sums, scaled, to its totals.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from math import gcd
from typing import Generic, NamedTuple

from rushlight.backends.cpu.jit import Routine, routine
from rushlight.backends.cpu.launch import Launch, Operand, R, task_count
from rushlight.codegen import casts, dots
from rushlight.codegen.builder import KernelBuilder, Local
from rushlight.codegen.loops import ceil_div, round_up
from rushlight.codegen.machine import Machine
from rushlight.codegen.parameters import fixed
from rushlight.codegen.pointers import Pointer
from rushlight.codegen.values import F32, I32, I64, POINTER, U8, U32, N, Value, type_of
from rushlight.compiler.ir.kernels import QuantizedKernel
from rushlight.compiler.target import UINT8_INT8
from rushlight.ir.dtypes import DType, float32, int8
from rushlight.ir.ops.composites.quantized import (
    HIGHEST_LEVEL,
    LEAST_SCALE,
    PANEL,
    WORD,
    QuantizedLinear,
)
from rushlight.ir.symbols import opaque, pinned

# With this many rows, a task spends long enough on each weight to hide fetching it again.
_ENOUGH_ROWS = 48
# What a cache line of weights costs to bring from main memory, in cycles.
_LINE_CYCLES = 12
# Weights are asked for this many cache lines before they are needed.
_LINES_AHEAD = 32
# A task starts by waiting for memory, so a thread gets several only if each takes this many cycles.
_SHORTEST_TASK = 100_000
# A group of up to this many vectors is rounded without a loop.
_UNROLLED_VECTORS = 8
# Adding this to a small float32 rounds it, and leaves the integer in its low bits.
_ROUNDER = 1.5 * 2**23
_EACH_BYTE = 0x0101_0101

# A tile's sums by row and first column, and its vectors of weights by first column.
_Sums = dict[tuple[int, int], Local]
_Weights = dict[int, list[Value]]


class Format(NamedTuple):
    """What is compiled in. A strip has a *cell* for each group and each of `strip_rows`."""

    bits: int
    rounds_input: bool
    has_zero_points: bool
    size: int
    scale_dtype: DType
    strip_rows: int
    panels: int

    @property
    def cell_bytes(self) -> int:
        """A group of floats, or of levels followed by their scale and their negated sum."""
        return self.size * self.element_bytes + 8 * self.rounds_input

    @property
    def element_bytes(self) -> int:
        return 1 if self.rounds_input else 4

    @property
    def step_size(self) -> int:
        return WORD * 8 // self.bits

    @property
    def steps(self) -> int:
        return self.size // self.step_size

    @property
    def columns(self) -> int:
        return self.panels * PANEL


class QuantizedParameters(NamedTuple, Generic[N, R]):
    format: Format
    dtype: DType
    x: Operand
    # Levels, scales and any zero points.
    weight: tuple[Operand, ...]
    result: Operand
    groups: N
    rows: N
    columns: N
    rows_per_task: N
    columns_per_task: N
    # The routines for a whole strip, and for the last.
    tiles: tuple[R, R]


_InKernel = QuantizedParameters[Value, Value]


def schedule(kernel: QuantizedKernel, machine: Machine, threads: int) -> Launch:
    op, (x, _, scales, *zero_points) = kernel.node.op, kernel.node.inputs
    assert isinstance(op, QuantizedLinear)
    (rows, groups, size), columns = x.shape, op.outputs
    panels = 2 if machine.lanes == PANEL else 1
    vectors = panels * PANEL // machine.lanes
    # Six rows of two vectors leave room for sums and totals both, and measure best in any case.
    tallest = 6 if machine.registers > 16 and vectors == 2 else 4 if machine.has_fma else 2
    form = Format(
        op.bits, op.rounds_input, bool(zero_points), pinned(size), scales.dtype, tallest, panels
    )
    lines, strip_bytes = ceil_div(columns, PANEL) * groups * form.steps, groups * form.cell_bytes
    per_row = PANEL // machine.lanes * 8 // op.bits * (0.6 if op.rounds_input else 2.2)
    cycles = lines * (_LINE_CYCLES + rows * per_row)
    most_rows = machine.l2_bytes // 2 // strip_bytes
    height, width = _block(form, threads, cycles, most_rows, rows, columns)
    parameters = QuantizedParameters(
        format=fixed(form),
        dtype=fixed(x.dtype),
        x=Operand.of(kernel.inputs[0]),
        weight=tuple(map(Operand.of, kernel.inputs[1:])),
        result=Operand.of(kernel.outputs[0]),
        groups=groups,
        rows=rows,
        columns=columns,
        rows_per_task=height,
        columns_per_task=width,
        tiles=(_tile_for(form, rows, False), _tile_for(form, rows, True)),
    )
    tasks = ceil_div(rows, height) * ceil_div(columns, width)
    return Launch(_emit, parameters, tasks, cycles, _totals_bytes(form) + height * strip_bytes)


@opaque
def _block(
    form: Format, threads: int, cycles: float, most_rows: int, rows: int, columns: int
) -> tuple[int, int]:
    """The rows and columns of a task. Tasks that share rows each have to lay those out."""
    tasks = task_count(cycles, threads)
    tasks = min(tasks, threads * max(int(cycles / (threads * _SHORTEST_TASK)), 1))
    down = max(min(tasks, rows // _ENOUGH_ROWS), ceil_div(rows, max(most_rows, 1)))
    height = round_up(ceil_div(rows, down), form.strip_rows)
    down = ceil_div(rows, height)
    across = min(threads // gcd(down, threads), tasks)
    across *= max(tasks // (2 * down * across), 1)
    return height, round_up(ceil_div(columns, across), form.columns)


@opaque
def _tile_for(form: Format, rows: int, is_last: bool) -> Routine:
    """Heights above 1 are even, which halves their number."""
    height = (rows - 1) % form.strip_rows + 1 if is_last else min(rows, form.strip_rows)
    types = (POINTER, POINTER, I64, POINTER, POINTER, POINTER, I64)
    return routine(_emit_tile, types, form, 1 if height == 1 else round_up(height, 2))


def _totals_bytes(form: Format) -> int:
    return 4 * form.strip_rows * form.columns


def _emit(k: KernelBuilder, p: _InKernel, task: Value, scratch: Pointer) -> None:
    form, across = p.format, ceil_div(p.columns, p.columns_per_task)
    top, left = task // across * p.rows_per_task, task % across * p.columns_per_task
    count = k.smaller(p.rows_per_task, p.rows - top)
    totals, strips = scratch.cast(F32), scratch + _totals_bytes(form)
    group_bytes = form.strip_rows * form.cell_bytes

    # A tile of even height may need one row more, which repeats the last.
    with k.loop(k.select(count % form.strip_rows > 1, count + 1 & -2, count)) as row:
        source = p.x.address + (top + k.smaller(row, count - 1)) * p.x.strides[0]
        first = row // form.strip_rows * p.groups * form.strip_rows + row % form.strip_rows
        with k.loop(p.groups) as group:
            cell = strips + (first * form.cell_bytes + group * group_bytes)
            _fill_cell(k, p, source + group * p.x.strides[1], cell)

    end = k.smaller(left + p.columns_per_task, p.columns)
    with k.loop(left, end, form.columns) as column, k.loop(0, count, form.strip_rows) as row:
        height = k.smaller(count - row, form.strip_rows)
        weight = [(x.address + column // PANEL * x.strides[0]).address for x in p.weight]
        k.run(
            k.select(height < form.strip_rows, p.tiles[1], p.tiles[0]),
            totals.address,
            (strips + row * p.groups * form.cell_bytes).address,
            p.groups,
            *weight[:2],
            weight[-1],
            (end - column > PANEL).to(I64),
        )
        with k.loop(height) as i:
            line = p.result.address + ((top + row + i) * p.result.strides[0] + column)
            copy = partial(_copy, totals + i * form.columns, float32, line, p.dtype)
            k.vector_loop(0, k.smaller(end - column, form.columns), k.machine.lanes, copy)


def _copy(
    source: Pointer, given: DType, target: Pointer, wanted: DType, at: Value, mask: Value | None
) -> None:
    values = (source + at).load(source.k.machine.lanes, mask)
    (target + at).store(casts.convert(values, given, wanted), mask)


def _fill_cell(k: KernelBuilder, p: _InKernel, source: Pointer, cell: Pointer) -> None:
    size, lanes = p.format.size, k.machine.lanes
    if not p.format.rounds_input:
        k.vector_loop(0, size, lanes, partial(_copy, source, p.dtype, cell.cast(F32), float32))
        return

    def each_vector(work: Callable[[Value, Value, Value | None], None]) -> None:
        def turn(at: Value, mask: Value | None) -> None:
            work(casts.convert((source + at).load(lanes, mask), p.dtype, float32), at, mask)

        if size % lanes or size > _UNROLLED_VECTORS * lanes:
            k.vector_loop(0, size, lanes, turn)
        else:
            for at in k.alike(*range(0, size, lanes)):
                turn(at, None)

    # As integers, magnitudes keep their order, and a NaN is above all others.
    peaks, sums = (k.variable(k.constant(I32.times(lanes), 0)) for _ in range(2))
    each_vector(lambda x, *_: peaks.set(k.larger(abs(x).bits_as(I32), peaks.get())))
    peak = k.fold_lanes(peaks.get(), k.larger).bits_as(F32)
    scale = k.larger(peak / HIGHEST_LEVEL, LEAST_SCALE) + (peak - peak)
    inverse = 1.0 / scale

    def store_levels(x: Value, at: Value, mask: Value | None) -> None:
        levels = (x * inverse + _ROUNDER).bits_as(I32) - k.constant(F32, _ROUNDER).bits_as(I32)
        (cell + at).store(levels.to(U8), mask)
        sums.set(sums.get() - levels)

    each_vector(store_levels)
    total = k.fold_lanes(sums.get(), operator.add)
    (cell + size).cast(F32)[0] = scale
    (cell + size).cast(I32)[1] = total if p.format.has_zero_points else total * _offset(k, p.format)


def _offset(k: KernelBuilder, form: Format) -> int:
    """What is added to each level, where the quickest instruction wants one side unsigned."""
    is_wanted = k.machine.has_vnni or (form.bits == 4 and "avx2" in k.machine.features)
    return 1 << form.bits - 1 if is_wanted and form.rounds_input else 0


def _emit_tile(k: KernelBuilder, form: Format, height: int) -> None:
    """`totals = strip @ panels.T`. Without `has_second`, the first panel is read twice."""
    totals, strip, groups, levels, scales, zero_points, has_second = k.arguments
    lanes, offset = k.machine.lanes, _offset(k, form)
    columns = range(0, form.columns, lanes)
    places = {
        (i, j): Pointer(totals, F32) + (i * form.columns + j)
        for i in range(height)
        for j in columns
    }
    # Where registers run short, LLVM keeps these on the stack.
    running = {at: k.variable(k.constant(F32.times(lanes), 0)) for at in places}

    def of_columns(start: Pointer, group: Value, lines: int) -> dict[int, Pointer]:
        """Where each vector's part of `group` is, in an array with so many `lines` for each."""
        panels = [group, group + groups * has_second]
        return {j: start + (panels[j // PANEL] * (lines * PANEL) + j % PANEL) for j in columns}

    # A signed 4-bit level is used as the high half of a byte, which makes it 16 times too large.
    excess = 1 if offset else 1 << 8 - form.bits
    with k.loop(groups) as group:
        first = Pointer(strip, U8) + group * (form.strip_rows * form.cell_bytes)
        cells = [first + i * form.cell_bytes for i in range(height)]
        zeros = {
            j: x.load(lanes).to(I32) * excess if form.has_zero_points else None
            for j, x in of_columns(Pointer(zero_points, type_of(int8)), group, 1).items()
        }
        sums = {}
        for i, j in places:
            start = k.constant((I32 if form.rounds_input else F32).times(lanes), 0)
            if form.rounds_input and (offset or form.has_zero_points):
                start, zero = k.splat((cells[i] + form.size).cast(I32)[1], lanes), zeros[j]
                start = start if zero is None else start * (zero + offset)
            sums[i, j] = k.variable(start)

        lines = of_columns(Pointer(levels, I32), group, form.steps)
        with k.loop(form.steps) as step:
            weights = {j: _bytes_in(form, (x + step * PANEL).load(lanes)) for j, x in lines.items()}
            # Past the end of its panel, each stream goes on to its panel of the next tile.
            is_within = group * form.steps + step + _LINES_AHEAD < groups * form.steps
            skip = k.select(is_within, 0, groups * (form.steps * (form.panels - 1)))
            for j in range(0, form.columns, PANEL):
                (lines[j] + (step + skip + _LINES_AHEAD) * PANEL).prefetch()
            add = _add_integers if form.rounds_input else partial(_add_floats, zeros)
            add(
                form,
                sums,
                weights,
                [x + step * (form.step_size * form.element_bytes) for x in cells],
            )

        steps = {}
        for j, x in of_columns(Pointer(scales, type_of(form.scale_dtype)), group, 1).items():
            steps[j] = casts.convert(x.load(lanes), form.scale_dtype, float32)
            (x + groups * form.columns).prefetch()
        for i, j in places:
            scale = steps[j] if excess == 1 else steps[j] * (1 / excess)
            total = sums[i, j].get().to(F32)
            if form.rounds_input:
                total = total * (cells[i] + form.size).cast(F32)[0]
            running[i, j].set(k.fma(total, scale, running[i, j].get()))
    for at, place in places.items():
        place.store(running[at].get())


def _bytes_in(form: Format, words: Value) -> list[Value]:
    """The levels of one step, as one or two vectors of bytes."""
    offset, words = _offset(words.k, form), words.to(U32)
    if form.bits == 8:
        return [words ^ _EACH_BYTE * offset]
    if offset:
        return [(x ^ _EACH_BYTE * offset) & _EACH_BYTE * 0x0F for x in (words, words >> 4)]
    return [x & _EACH_BYTE * 0xF0 for x in (words << 4, words)]


def _add_integers(form: Format, sums: _Sums, weights: _Weights, inputs: list[Pointer]) -> None:
    for (i, j), total in sums.items():
        k, words = inputs[i].k, inputs[i].cast(I32)
        pairs = [(x, k.splat(words[at], x.type.lanes)) for at, x in enumerate(weights[j])]
        if form.bits == 4 and _offset(k, form) and not k.machine.has_vnni:
            total.set(dots.add_nibble_products(total.get(), pairs))
            continue
        add = partial(dots.multiply_add, UINT8_INT8) if _offset(k, form) else dots.add_byte_products
        for pair in pairs:
            total.set(add(total.get(), *pair))


def _add_floats(
    zeros: dict[int, Value | None],
    form: Format,
    sums: _Sums,
    weights: _Weights,
    inputs: list[Pointer],
) -> None:
    for at in range(form.step_size):
        levels = {j: dots.element_of(x[at // WORD], int8, at % WORD) for j, x in weights.items()}
        floats = {j: (x if zeros[j] is None else x - zeros[j]).to(F32) for j, x in levels.items()}
        for (i, j), total in sums.items():
            total.set(inputs[i].k.fma(inputs[i].cast(F32)[at], floats[j], total.get()))
