"""What the forward and the gradient kernel share."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Generic, NamedTuple

from rushlight.backends.cpu.launch import Operand, R
from rushlight.backends.cpu.templates.tile import ROWS_AHEAD, Tile
from rushlight.codegen import pointwise
from rushlight.codegen.builder import KernelBuilder, Local
from rushlight.codegen.loops import ceil_div, unravel
from rushlight.codegen.pointers import Pointer, dot
from rushlight.codegen.values import BOOL, I32, I64, POINTER, U64, Int, N, Value
from rushlight.ir.ops.composites.attention import Settings, extras_of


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


InKernel = AttentionParameters[Value, Value]


class Matrix(NamedTuple):
    start: Pointer
    row_step: Int
    column_step: Int

    @property
    def transposed(self) -> Matrix:
        return Matrix(self.start, self.column_step, self.row_step)

    def from_row(self, row: Int) -> Matrix:
        return self._replace(start=self.start + dot([row], [self.row_step]))


class Head:
    """What the forward and the gradient kernel share, for one point of the batch."""

    def __init__(self, k: KernelBuilder, p: InKernel, number: Value, scratch: Pointer) -> None:
        self.k, self.p, self.number = k, p, number
        self.tile, self.settings = p.tile, p.settings
        self.width, self.lanes = self.tile.columns, self.tile.lanes
        self.columns = range(0, self.width, self.lanes)
        self._point = unravel(k, number, p.batch)
        arrays = [scratch.cast(self.tile.element) + start for start in p.arrays]
        self.arrays, self.copies = arrays[:-2], arrays[-2:]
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

    def matrix(self, operand: Operand) -> Matrix:
        return Matrix(
            operand.address + dot(self._point, operand.strides[:-2]), *operand.strides[-2:]
        )

    def keys_and_values(self) -> list[Matrix]:
        k, p, matrices = self.k, self.p, [self.matrix(x) for x in self.p.inputs[1:3]]
        if not p.copies:
            return matrices
        steps = [ceil_div(size, self.lanes) * self.lanes for size in p.sizes]
        copies = [Matrix(copy, step, 1) for copy, step in zip(self.copies, steps, strict=True)]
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
        left: Matrix,
        rows: Int,
        depth: Int,
        panel: Pointer,
        result: Pointer,
        step: Int,
        adds: Int,
        pitch: Int | None = None,
    ) -> None:
        """`result (+)= left @ panel`. An odd number of rows is written as one more.

        The panel's rows are `pitch` apart, or else side by side.
        """
        k, height = self.k, self.tile.rows
        depth, left_step, width, step, adds, one = k.alike(
            depth, left.column_step, self.width if pitch is None else pitch, step, adds, 1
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

    def write_rows(self, source: Pointer, step: Int, target: Matrix, rows: Int, size: Int) -> None:
        with self.k.loop(rows) as row:
            read, written = source + row * step, target.from_row(row).start
            self.k.vector_loop(
                0,
                size,
                self.lanes,
                lambda at, mask: (written + at).store((read + at).load(self.lanes), mask),
            )

    def write_panel(
        self, panel: Pointer, spare: Pointer, target: Matrix, rows: Int, size: Value
    ) -> None:
        """Write out a panel whose columns are the rows of `target`."""
        room = ceil_div(size, self.lanes) * self.lanes
        self.copy(self.p.transpose, panel, self.width, rows, size, spare, room)
        self.write_rows(spare, room, target, rows, size)

    def present(self, query: Value) -> Value:
        """Which lanes, from `query` on, are real queries."""
        return self.k.lanes_below(self.p.queries - query, self.lanes)

    def score(self, raw: Value, query: Value, key: Value) -> Value:
        """The scores of one key, for the queries from `query` on."""
        k, step = self.k, self._mask.row_step if self._mask else 0
        score = self._masked(raw, query, key, step, self.present(query))
        if self._offset is None:
            return score
        ahead = k.smaller(k.larger(key - query - self._offset, 0), self.lanes).to(I32)
        return k.select(k.vector(I32, range(self.lanes)) >= ahead, score, -math.inf)

    def scores_of_query(self, raw: Value, query: Value, key: Value) -> Value:
        """The scores of one query, for the keys from `key` on."""
        k, step = self.k, self._mask.column_step if self._mask else 0
        is_seen = k.lanes_below(k.larger(self.visible(query + 1) - key, 0), self.lanes)
        return k.select(is_seen, self._masked(raw, query, key, step, is_seen), -math.inf)

    def _masked(self, raw: Value, query: Value, key: Value, step: Int, present: Value) -> Value:
        score = raw * self.settings.scale
        if self._mask is None:
            return score
        place = self._mask.from_row(query).start + key * self._mask.column_step
        is_shared = isinstance(step, int) and step == 0
        given = place.load() if is_shared else place.load(self.lanes, present, step)
        return self.k.select(given, score, -math.inf) if place.element is BOOL else score + given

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
