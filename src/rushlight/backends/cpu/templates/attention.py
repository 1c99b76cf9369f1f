"""The attention template.

Vectors run along a block of queries, one tile wide. Scores then come out of the tile already laid
out as a panel for the next product, a softmax needs no work across lanes, and keys and values are
read where they lie. A block only ever holds its own scores, and with a causal mask it stops at the
last key that it can see.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

from rushlight.backends.cpu.codegen import pointwise
from rushlight.backends.cpu.codegen.builder import KernelBuilder
from rushlight.backends.cpu.codegen.loops import unravel
from rushlight.backends.cpu.codegen.pointers import Pointer, dot
from rushlight.backends.cpu.codegen.values import BOOL, I32, I64, POINTER, U64, Int, Value, type_of
from rushlight.backends.cpu.launch import Fixed, Launch, Operand, ceil_div, round_up
from rushlight.backends.cpu.machine import Machine
from rushlight.backends.cpu.templates.blocking import MAX_DEPTH
from rushlight.backends.cpu.templates.tile import Tile
from rushlight.graph.attention import Attention, Blocked, Settings, extras_of
from rushlight.planner.kernels import AttentionKernel

# The gradient works on this many keys at a time, whose scores stay in the first-level cache.
_KEY_BLOCK = 96
# What the softmax costs for each vector of scores, in cycles.
_SOFTMAX_CYCLES = 16


class Parameters(NamedTuple):
    settings: Any
    tile: Any
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    batch: tuple[Any, ...]
    queries: Any
    keys: Any
    # The sizes of a query and of a value.
    sizes: tuple[Any, Any]
    multiply: Any
    pack: Any
    transpose: Any
    # Where each array begins in scratch memory, in elements.
    arrays: tuple[Any, ...]


def schedule(kernel: AttentionKernel, machine: Machine, threads: int) -> Launch:
    op, (q, _, v) = kernel.node.op, kernel.node.inputs[:3]
    assert isinstance(op, Blocked)
    *batch, queries, d = q.shape
    keys, e = v.shape[-2:]
    lanes = machine.vector_bytes // q.dtype.itemsize
    tile = Tile(type_of(q.dtype), 8 if machine.registers > 16 else 4, 1 + (queries > lanes), lanes)
    width, blocks = tile.columns, ceil_div(queries, tile.columns)
    # Room for whole tiles, whichever way a matrix is used.
    d_room, e_room, key_room = (
        round_up(d, max(width, tile.rows)),
        round_up(e, max(width, tile.rows)),
        keys + tile.rows,
    )
    is_forward = isinstance(op, Attention)
    if is_forward:
        sizes = [d_room * width, key_room * width, e_room * width, e_room * width]
    else:
        per_block = (
            [d_room * width] * 3 + [e_room * width] * 2 + [(_KEY_BLOCK + tile.rows) * width] * 2
        )
        sizes = [*per_block, key_room * d_room, key_room * e_room]
    starts = [round_up(sum(sizes[:n]), lanes) for n in range(len(sizes) + 1)]
    parameters = Parameters(
        Fixed(op.settings),
        Fixed(tile),
        tuple(Operand.of(x, len(batch) if x.strides else None) for x in kernel.inputs),
        tuple(map(Operand.of, kernel.outputs)),
        tuple(batch),
        queries,
        keys,
        (d, e),
        tile.routine(),
        tile.packer(transposes=False),
        tile.packer(transposes=True),
        tuple(starts[:-1]),
    )
    vectors = prod(batch) * blocks * tile.vectors * keys
    cycles = vectors * ((d + e) / 2 + _SOFTMAX_CYCLES) * (1 if is_forward else 2.5)
    emit, tasks = (
        (_emit_forward, prod(batch) * blocks) if is_forward else (_emit_gradient, prod(batch))
    )
    return Launch(emit, parameters, tasks, cycles, starts[-1] * q.dtype.itemsize)


class _Matrix(NamedTuple):
    start: Pointer
    row_step: Int
    column_step: Int

    @property
    def transposed(self) -> _Matrix:
        return _Matrix(self.start, self.column_step, self.row_step)

    def from_row(self, row: Int) -> _Matrix:
        return self._replace(start=self.start + dot([row], [self.row_step]))


class _Head:
    """What the forward and the gradient kernel share, for one point of the batch."""

    def __init__(self, k: KernelBuilder, p: Parameters, number: Value, scratch: Pointer) -> None:
        self.k, self.p, self.number = k, p, number
        self.tile: Tile = p.tile
        self.settings: Settings = p.settings
        self.width, self.lanes = self.tile.columns, self.tile.lanes
        self.columns = range(0, self.width, self.lanes)
        self._point = unravel(k, number, p.batch)
        self.arrays = [scratch.cast(self.tile.element) + start for start in p.arrays]
        self._rows, self._origin = (
            Pointer.on_stack(k, POINTER, self.tile.rows),
            Pointer.on_stack(k, I64, 1),
        )
        self._origin[0] = 0
        extras = extras_of(self.settings, p.inputs)
        self._mask = extras.mask and self.matrix(extras.mask)
        self._offset, self._key, self._counter = (x and x.address[0] for x in extras[1:])
        if self._offset is not None:
            self._offset = k.smaller(k.larger(self._offset, -p.queries), p.keys)

    def matrix(self, operand: Operand) -> _Matrix:
        return _Matrix(
            operand.address + dot(self._point, operand.strides[:-2]), *operand.strides[-2:]
        )

    def visible(self, end_query: Value) -> Value:
        """How many keys the queries before `end_query` can see."""
        if self._offset is None:
            return self.k.alike(self.p.keys)[0]
        return self.k.larger(self.k.smaller(end_query + self._offset, self.p.keys), 0)

    def multiply(
        self,
        left: _Matrix,
        rows: Int,
        depth: Int,
        panel: Pointer,
        result: Pointer,
        step: Int,
        adds: Int,
    ) -> None:
        """`result (+)= left @ panel`. Rows are written up to a whole tile."""
        k = self.k
        with k.loop(0, rows, self.tile.rows) as first:
            for i in range(self.tile.rows):
                self._rows[i] = left.from_row(k.smaller(first + i, rows - 1)).start.address
            numbers = k.alike(1, depth, left.column_step, self.width, step, adds)
            k.run(
                self.p.multiply,
                *(
                    self._rows.address,
                    self._origin.address,
                    *numbers[:3],
                    panel.address,
                    numbers[3],
                ),
                *((result + first * step).address, *numbers[4:]),
            )

    def copy(
        self,
        routine: Value,
        source: Pointer,
        step: Int,
        depth: Int,
        columns: Int,
        to: Pointer,
        width: Int,
    ) -> None:
        """Call one of the packing routines."""
        numbers = self.k.alike(step, depth, columns, width)
        self.k.run(routine, source.address, *numbers[:3], to.address, numbers[3])

    def write_rows(self, source: Pointer, step: Int, target: _Matrix, rows: Int, size: Int) -> None:
        with self.k.loop(rows) as row:
            read, written = source + row * step, target.from_row(row).start
            self.k.vector_loop(
                0,
                size,
                self.lanes,
                lambda at, mask: (written + at).store((read + at).load(self.lanes), mask),
            )

    def write_panel(
        self, panel: Pointer, spare: Pointer, target: _Matrix, rows: Int, size: Value
    ) -> None:
        """Write out a panel whose columns are the rows of `target`."""
        room = ceil_div(size, self.lanes) * self.lanes
        self.copy(self.p.transpose, panel, self.width, rows, size, spare, room)
        self.write_rows(spare, room, target, rows, size)

    def present(self, query: Value) -> Value:
        """Which lanes, from `query` on, are real queries."""
        return self.k.lanes_below(self.p.queries - query, self.lanes)

    def score(self, product: Value, query: Value, key: Value) -> Value:
        k, score = self.k, product * self.settings.scale
        if self._mask is not None:
            place, step = (
                self._mask.from_row(query).start + key * self._mask.column_step,
                self._mask.row_step,
            )
            is_shared = isinstance(step, int) and step == 0
            given = place.load() if is_shared else place.load(self.lanes, self.present(query), step)
            score = k.select(given, score, -math.inf) if place.element is BOOL else score + given
        if self._offset is not None:
            ahead = k.smaller(k.larger(key - query - self._offset, 0), self.lanes).to(I32)
            score = k.select(k.vector(I32, range(self.lanes)) >= ahead, score, -math.inf)
        return score

    def dropper(self, query: Value, key: Value) -> Callable[[Value], Value]:
        """What dropout does to a vector at this place in the scores."""
        if self._key is None:
            return lambda x: x
        k, p = self.k, self.p
        numbers = (
            k.vector(I64, range(self.lanes)) + (self.number * p.queries + query)
        ) * p.keys + key
        bits = pointwise.FUNCTIONS["random_bits"](
            *k.alike(self._key, numbers.to(U64) + self._counter)
        )
        return lambda x: k.select(bits < self.settings.drop_below, 0.0, x * self.settings.boost)

    def filled(self, number: float) -> Value:
        return self.k.constant(self.tile.element.times(self.lanes), number)

    def clear(self, array: Pointer, count: Int) -> None:
        with self.k.loop(0, count, self.lanes) as at:
            (array + at).store(self.filled(0))


_exp = pointwise.FUNCTIONS["exp"]


def _emit_forward(k: KernelBuilder, p: Parameters, task: Value, scratch: Pointer) -> None:
    blocks = ceil_div(p.queries, p.tile.columns)
    head = _Head(k, p, task // blocks, scratch)
    width, lanes, (d, e) = head.width, head.lanes, p.sizes
    queries, keys, values = map(head.matrix, p.inputs[:3])
    output, peaks, reciprocals = map(head.matrix, p.outputs)
    packed, scores, sums, spare = head.arrays
    first = task % blocks * width
    count = k.smaller(width, p.queries - first)
    seen = head.visible(first + count)

    head.copy(p.transpose, queries.from_row(first).start, queries.row_step, d, count, packed, width)
    head.multiply(keys, seen, d, packed, scores, width, 0)
    largest = [k.variable(head.filled(-math.inf)) for _ in head.columns]
    with k.loop(seen) as key:
        for column, peak in zip(head.columns, largest, strict=True):
            place = scores + (key * width + column)
            score = head.score(place.load(lanes), first + column, key)
            place.store(score)
            peak.set(k.larger(score, peak.get()))

    shifts = [k.select(peak.get().equals(-math.inf), 0.0, peak.get()) for peak in largest]
    totals = [k.variable(head.filled(0)) for _ in head.columns]
    head.clear(sums, e * width)
    with k.loop(0, seen, MAX_DEPTH) as start:
        end = k.smaller(start + MAX_DEPTH, seen)
        parts = [k.variable(head.filled(0)) for _ in head.columns]
        with k.loop(start, end) as key:
            for column, shift, part in zip(head.columns, shifts, parts, strict=True):
                place = scores + (key * width + column)
                power = _exp(place.load(lanes) - shift)
                part.set(part.get() + power)
                place.store(head.dropper(first + column, key)(power))
        for total, part in zip(totals, parts, strict=True):
            total.set(total.get() + part.get())
        head.multiply(
            values.from_row(start).transposed,
            e,
            end - start,
            scores + start * width,
            sums,
            width,
            start,
        )

    for column, shift, total in zip(head.columns, shifts, totals, strict=True):
        reciprocal = k.select(total.get().equals(0.0), 0.0, 1.0 / total.get())
        for result, value in ((peaks, shift), (reciprocals, reciprocal)):
            result.from_row(first + column).start.store(value, head.present(first + column))
        with k.loop(e) as row:
            place = sums + (row * width + column)
            place.store(place.load(lanes) * reciprocal)
    head.write_panel(sums, spare, output.from_row(first), count, e)


def _emit_gradient(k: KernelBuilder, p: Parameters, task: Value, scratch: Pointer) -> None:
    head = _Head(k, p, task, scratch)
    width, lanes, (d, e) = head.width, head.lanes, p.sizes
    queries, keys, values, grads, *per_row = map(head.matrix, p.inputs[:7])
    (
        query_columns,
        query_rows,
        of_queries,
        grad_columns,
        grad_rows,
        weights,
        of_scores,
        of_keys,
        of_values,
    ) = head.arrays
    d_room, e_room = (ceil_div(size, width) * width for size in p.sizes)
    head.clear(of_keys, p.keys * d_room)
    head.clear(of_values, p.keys * e_room)

    def per_query(matrix: _Matrix, query: Value) -> Value:
        return matrix.from_row(query).start.load(lanes, head.present(query), matrix.row_step)

    with k.loop(0, p.queries, width) as first:
        count = k.smaller(width, p.queries - first)
        for matrix, size, columns, rows in (
            (queries, d, query_columns, query_rows),
            (grads, e, grad_columns, grad_rows),
        ):
            source = matrix.from_row(first).start
            head.copy(p.transpose, source, matrix.row_step, size, count, columns, width)
            head.copy(p.pack, source, matrix.row_step, count, size, rows, width)
        numbers: Sequence[list[Value]] = [
            [per_query(x, first + column) for x in per_row] for column in head.columns
        ]
        head.clear(of_queries, d * width)
        # Whole tiles of keys, since the rows that fill up a tile are added to later keys' sums.
        seen = k.smaller(ceil_div(head.visible(first + count), p.tile.rows) * p.tile.rows, p.keys)
        with k.loop(0, seen, _KEY_BLOCK) as start:
            length = k.smaller(_KEY_BLOCK, seen - start)
            head.multiply(keys.from_row(start), length, d, query_columns, weights, width, 0)
            head.multiply(values.from_row(start), length, e, grad_columns, of_scores, width, 0)
            with k.loop(length) as row:
                for column, (expected, peak, reciprocal) in zip(head.columns, numbers, strict=True):
                    at, place = (first + column, start + row), row * width + column
                    weight = (
                        _exp(head.score((weights + place).load(lanes), *at) - peak) * reciprocal
                    )
                    drop = head.dropper(*at)
                    surprise = drop((of_scores + place).load(lanes)) - expected
                    (weights + place).store(drop(weight))
                    (of_scores + place).store(
                        pointwise.FUNCTIONS["scale"](weight, surprise) * head.settings.scale
                    )
            head.multiply(
                keys.from_row(start).transposed, d, length, of_scores, of_queries, width, 1
            )
            for left, panels, total, room in (
                (of_scores, query_rows, of_keys, d_room),
                (weights, grad_rows, of_values, e_room),
            ):
                with k.loop(0, room, width) as part:
                    result = total + (start * room + part)
                    head.multiply(
                        _Matrix(left, width, 1),
                        length,
                        count,
                        panels + part * count,
                        result,
                        room,
                        1,
                    )
        head.write_panel(
            of_queries, query_columns, head.matrix(p.outputs[0]).from_row(first), count, d
        )
    head.write_rows(of_keys, d_room, head.matrix(p.outputs[1]), p.keys, d)
    head.write_rows(of_values, e_room, head.matrix(p.outputs[2]), p.keys, e)
