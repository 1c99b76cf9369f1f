"""The attention template.

Vectors run along a block of queries, one tile wide. Scores then come out of the tile already laid
out as a panel for the next product, a softmax needs no work across lanes, and keys and values need
no rearranging. A block only ever holds its own scores, and with a causal mask it stops at the
last key that it can see.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from itertools import product
from math import prod
from typing import Generic, NamedTuple

from rushlight.backends.cpu.launch import Launch, Operand, R, task_count
from rushlight.backends.cpu.templates.blocking import MAX_DEPTH
from rushlight.backends.cpu.templates.tile import ROWS_AHEAD, Tile
from rushlight.codegen import pointwise
from rushlight.codegen.builder import KernelBuilder, Local
from rushlight.codegen.loops import ceil_div, round_up, unravel
from rushlight.codegen.machine import Machine
from rushlight.codegen.parameters import fixed
from rushlight.codegen.pointers import Pointer, dot
from rushlight.codegen.values import BOOL, I32, I64, POINTER, U64, Int, N, Value
from rushlight.compiler.ir.kernels import AttentionKernel
from rushlight.compiler.target import MicroKernel
from rushlight.ir.ops.composites.attention import Attention, FlashAttention, Settings, extras_of
from rushlight.ir.symbols import smaller

# The gradient works on this many keys at a time, whose scores stay in the first-level cache.
_KEY_BLOCK = 96
# What the softmax costs for each vector of scores, in cycles.
_SOFTMAX_CYCLES = 16
# Heads that were split off a wider axis have rows so far apart that they evict each other. A task
# with this many blocks of queries repays a compact copy.
_COPIED_FROM = 4


class AttentionParameters(NamedTuple, Generic[N, R]):
    settings: Settings
    tile: Tile
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    batch: tuple[N, ...]
    queries: N
    keys: N
    # The sizes of a query and of a value.
    sizes: tuple[N, N]
    # How many tasks share each head's blocks of queries, and whether each copies keys and values.
    shares: N
    copies: bool
    # The tile's routine for each even height.
    multiply: tuple[R, ...]
    pack: R
    transpose: R
    # Where each array begins in scratch memory, in elements.
    arrays: tuple[N, ...]


_InKernel = AttentionParameters[Value, Value]


def schedule(kernel: AttentionKernel, machine: Machine, threads: int) -> Launch:
    op, (q, _, v) = kernel.node.op, kernel.node.inputs[:3]
    assert isinstance(op, FlashAttention)
    *batch, queries, d = q.shape
    keys, e = v.shape[-2:]
    lanes = machine.vector_bytes // q.dtype.itemsize
    tile = Tile(
        MicroKernel.plain(q.dtype),
        8 if machine.registers > 16 else 6 if machine.has_fma else 4,
        1 + (queries > lanes),
        lanes,
    )
    width, blocks = tile.columns, ceil_div(queries, tile.columns)
    # Room for whole panels, and for the one row too many that a tile may write.
    d_room, e_room, key_room = round_up(d, width), round_up(e, width), keys + 1
    is_forward = isinstance(op, Attention)
    if is_forward:
        sizes = [d_room * width, key_room * width, e_room * width, e_room * width]
    else:
        per_block = [d_room * width] * 3 + [e_room * width] * 2 + [_KEY_BLOCK * width] * 2
        sizes = [*per_block, key_room * d_room, key_room * e_room]
    vectors = prod(batch) * blocks * tile.vectors * keys
    cycles = vectors * ((d + e) / 2 + _SOFTMAX_CYCLES) * (1 if is_forward else 2.5)
    # A causal head's later blocks are longer, so tasks take every so many rather than a range.
    wanted = ceil_div(task_count(cycles, threads), prod(batch))
    shares = smaller(wanted, blocks) if is_forward else 1
    copies = blocks >= _COPIED_FROM * shares and all(x.strides[-1] == 1 for x in kernel.inputs[1:3])
    sizes += [copies * keys * round_up(size, lanes) for size in (d, e)]
    starts = [round_up(sum(sizes[:n]), lanes) for n in range(len(sizes) + 1)]
    parameters = AttentionParameters(
        settings=fixed(op.settings),
        tile=fixed(tile),
        inputs=tuple(Operand.of(x, len(batch) if x.strides else None) for x in kernel.inputs),
        outputs=tuple(map(Operand.of, kernel.outputs)),
        batch=tuple(batch),
        queries=queries,
        keys=keys,
        sizes=(d, e),
        shares=shares,
        copies=fixed(copies),
        multiply=tuple(tile._replace(rows=n).routine() for n in range(2, tile.rows + 1, 2)),
        pack=tile.packer(transposes=False),
        transpose=tile.packer(transposes=True),
        arrays=tuple(starts[:-1]),
    )
    emit = _emit_forward if is_forward else _emit_gradient
    return Launch(emit, parameters, prod(batch) * shares, cycles, starts[-1] * q.dtype.itemsize)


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

    def __init__(self, k: KernelBuilder, p: _InKernel, number: Value, scratch: Pointer) -> None:
        self.k, self.p, self.number = k, p, number
        self.tile, self.settings = p.tile, p.settings
        self.width, self.lanes = self.tile.columns, self.tile.lanes
        self.columns = range(0, self.width, self.lanes)
        self._point = unravel(k, number, p.batch)
        arrays = [scratch.cast(self.tile.element) + start for start in p.arrays]
        self.arrays, self._copies = arrays[:-2], arrays[-2:]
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

    def keys_and_values(self) -> list[_Matrix]:
        k, p, matrices = self.k, self.p, [self.matrix(x) for x in self.p.inputs[1:3]]
        if not p.copies:
            return matrices
        steps = [ceil_div(size, self.lanes) * self.lanes for size in p.sizes]
        copies = [_Matrix(copy, step, 1) for copy, step in zip(self._copies, steps, strict=True)]
        with k.loop(k.smaller(self.visible(p.queries) + 1, p.keys)) as row:
            for source, copy, size in zip(matrices, copies, p.sizes, strict=True):
                read, written = source.from_row(row).start, copy.from_row(row).start
                with k.loop(0, size, self.lanes) as at:
                    (source.from_row(row + ROWS_AHEAD).start + at).prefetch()
                    mask = k.lanes_below(size - at, self.lanes)
                    (written + at).store((read + at).load(self.lanes, mask))
        return copies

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
        """`result (+)= left @ panel`. An odd number of rows is written as one more."""
        k, height = self.k, self.tile.rows
        depth, left_step, width, step, adds, one = k.alike(
            depth, left.column_step, self.width, step, adds, 1
        )
        with k.loop(0, rows, height) as first:
            routine = self.p.multiply[0]
            for i in range(height):
                self._rows[i] = left.from_row(k.smaller(first + i, rows - 1)).start.address
                if i and i % 2 == 0:
                    routine = k.select(first + i < rows, self.p.multiply[i // 2], routine)
            strip = self._rows.address, self._origin.address, one, depth, left_step
            k.run(
                routine, *strip, panel.address, width, (result + first * step).address, step, adds
            )

    def fold_scores(
        self,
        keys: tuple[Int, Int],
        work: Callable[[Value, int], Value],
        combine: Callable[[Value, Value], Value] = operator.add,
        initial: float = 0,
    ) -> dict[int, Value]:
        """Run `work(key, column)` on each vector of scores, and combine its results over `keys`."""
        k, (first, end) = self.k, self.k.alike(*keys)
        totals, pairs_end = self.variables(initial), end - (end - first & 1)
        for span, count in (((first, pairs_end), 2), ((pairs_end, end), 1)):
            with k.loop(*span, count) as key:
                places = list(product([key + n for n in range(count)], self.columns))
                results = k.side_by_side([partial(work, *place) for place in places])
                for (_, column), result in zip(places, results, strict=True):
                    totals[column].set(combine(result, totals[column].get()))
        return {column: total.get() for column, total in totals.items()}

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

    def score(self, raw: Value, query: Value, key: Value) -> Value:
        k, score = self.k, raw * self.settings.scale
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

    def variables(self, number: float) -> dict[int, Local]:
        """One for each vector of a block of queries."""
        return {column: self.k.variable(self.filled(number)) for column in self.columns}

    def clear(self, array: Pointer, count: Int) -> None:
        with self.k.loop(0, count, self.lanes) as at:
            (array + at).store(self.filled(0))


_exp, _scale = pointwise.FUNCTIONS["exp"], pointwise.FUNCTIONS["scale"]


def _emit_forward(k: KernelBuilder, p: _InKernel, task: Value, scratch: Pointer) -> None:
    head = _Head(k, p, task // p.shares, scratch)
    keys, values = head.keys_and_values()
    with k.loop(task % p.shares * head.width, p.queries, p.shares * head.width) as first:
        _emit_block(head, keys, values, first)


def _emit_block(head: _Head, keys: _Matrix, values: _Matrix, first: Value) -> None:
    """Attention for the block of queries from `first` on."""
    k, p, width, lanes = head.k, head.p, head.width, head.lanes
    (d, e), queries = p.sizes, head.matrix(p.inputs[0])
    output, peaks, reciprocals = map(head.matrix, p.outputs)
    packed, scores, sums, spare = head.arrays
    count = k.smaller(width, p.queries - first)
    seen = head.visible(first + count)

    head.copy(p.transpose, queries.from_row(first).start, queries.row_step, d, count, packed, width)
    head.multiply(keys, seen, d, packed, scores, width, 0)

    def scale(key: Value, column: int) -> Value:
        place = scores + (key * width + column)
        place.store(score := head.score(place.load(lanes), first + column, key))
        return score

    largest = head.fold_scores((0, seen), scale, k.larger, -math.inf)
    shifts = {at: k.select(peak.equals(-math.inf), 0.0, peak) for at, peak in largest.items()}

    def exponentiate(key: Value, column: int) -> Value:
        place = scores + (key * width + column)
        power = _exp(place.load(lanes) - shifts[column])
        place.store(head.dropper(first + column, key)(power))
        return power

    totals = head.variables(0)
    head.clear(sums, e * width)
    with k.loop(0, seen, MAX_DEPTH) as start:
        end = k.smaller(start + MAX_DEPTH, seen)
        for column, part in head.fold_scores((start, end), exponentiate).items():
            totals[column].set(totals[column].get() + part)
        weights = scores + start * width
        head.multiply(
            values.from_row(start).transposed, e, end - start, weights, sums, width, start
        )

    for column, total in totals.items():
        reciprocal = k.select(total.get().equals(0.0), 0.0, 1.0 / total.get())
        for result, value in ((peaks, shifts[column]), (reciprocals, reciprocal)):
            result.from_row(first + column).start.store(value, head.present(first + column))
        with k.loop(e) as row:
            place = sums + (row * width + column)
            place.store(place.load(lanes) * reciprocal)
    head.write_panel(sums, spare, output.from_row(first), count, e)


def _emit_gradient(k: KernelBuilder, p: _InKernel, task: Value, scratch: Pointer) -> None:
    head = _Head(k, p, task, scratch)
    width, lanes, (d, e) = head.width, head.lanes, p.sizes
    queries, grads, *per_row = map(head.matrix, (p.inputs[0], *p.inputs[3:7]))
    keys, values = head.keys_and_values()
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
        numbers = {at: [per_query(x, first + at) for x in per_row] for at in head.columns}
        head.clear(of_queries, d * width)
        # An even number of keys, since a tile's extra row would be added to the next key's sums.
        seen = k.smaller(head.visible(first + count) + 1 & -2, p.keys)
        with k.loop(0, seen, _KEY_BLOCK) as start:
            length = k.smaller(_KEY_BLOCK, seen - start)
            head.multiply(keys.from_row(start), length, d, query_columns, weights, width, 0)
            head.multiply(values.from_row(start), length, e, grad_columns, of_scores, width, 0)

            def differentiate(row: Value, column: int) -> Value:
                at, place = (first + column, start + row), row * width + column
                (expected, peak, reciprocal), drop = numbers[column], head.dropper(*at)
                weight = _exp(head.score((weights + place).load(lanes), *at) - peak) * reciprocal
                surprise = drop((of_scores + place).load(lanes)) - expected
                (weights + place).store(drop(weight))
                (of_scores + place).store(_scale(weight, surprise) * head.settings.scale)
                return weight

            head.fold_scores((0, length), differentiate)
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
