"""The attention template, which holds only one tile of the scores at a time.

The output and the three gradients are all `weights @ matrix`, for weights that follow from the
scores. A block *owns* a few rows of one result, and passes over the *others*: the keys if it owns
queries, and the queries if it owns keys. So nothing is atomic, and memory is linear in the length.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from math import prod
from typing import Literal, NamedTuple, get_args

from rushlight.backends.gpu.dispatch import Dispatch, Scope, Walk, dispatch_of
from rushlight.backends.gpu.loops import Loops, Placer
from rushlight.backends.gpu.templates.tile import (
    SIDE,
    THREADS,
    Factor,
    Panel,
    Sums,
    Tile,
    lines_per_thread,
)
from rushlight.codegen import pointwise
from rushlight.codegen.loops import ceil_div
from rushlight.codegen.values import BOOL, I64, U64, Int, Value, type_of
from rushlight.compiler.ir.kernels import AttentionKernel
from rushlight.ir.ops.composites.attention import Attention, FlashAttention, Settings, extras_of

Result = Literal["output", "of queries", "of keys", "of values"]
_RESULTS: tuple[Result, ...] = get_args(Result)
_exp, _scale = pointwise.FUNCTIONS["exp"], pointwise.FUNCTIONS["scale"]


class Options(NamedTuple):
    settings: Settings
    result: Result
    inputs: int
    # How many of the block's own rows, of the others and of the result's columns a thread has.
    own: int
    others: int
    columns: int


def _owns_keys(result: Result) -> bool:
    return result in ("of keys", "of values")


def schedule(kernel: AttentionKernel, place: Placer) -> Iterator[Dispatch]:
    op, (q, _, v) = kernel.node.op, kernel.node.inputs[:3]
    assert isinstance(op, FlashAttention)
    (queries, d), (keys, e), batch = q.shape[-2:], v.shape[-2:], (1, *q.shape[:-2])
    for at, result in enumerate(_RESULTS[:1] if isinstance(op, Attention) else _RESULTS[1:]):
        own, others = (keys, queries) if _owns_keys(result) else (queries, keys)
        width = e if result in ("output", "of values") else d
        # Half as many of its own rows leave room in shared memory for the weights.
        rows = max(lines_per_thread(2 * own, q.dtype) // 2, 1)
        counts = rows, *(lines_per_thread(n, q.dtype) for n in (others, width))
        options = Options(op.settings, result, len(kernel.inputs), *counts)
        written = kernel.outputs if result == "output" else kernel.outputs[at : at + 1]
        operands = tuple(
            place(x.with_strides((*[0] * (len(batch) + 2 - len(x.strides)), *x.strides)))
            for x in (*kernel.inputs, *written)
        )
        bounds = Loops((), operands, (*batch, max(queries, keys), max(d, e, keys)))
        grid = prod(batch), ceil_div(own, rows * SIDE), ceil_div(width, options.columns * SIDE)
        spaces = [grid, batch, (queries,), (keys,), (d,), (e,)]
        yield dispatch_of(emit, options, bounds, spaces, blocks=prod(grid), threads=THREADS)


class _Matrix(NamedTuple):
    """One head's part of an operand, whose rows are on `axis`."""

    walk: Walk
    start: Int
    axis: int
    height: Value
    width: Value

    def _offset(self, row: Int = 0, column: Int = 0) -> Int:
        k, ends = self.height.k, ((row, self.height), (column, self.width))
        inside = [at if isinstance(at, int) else k.smaller(at, end - 1) for at, end in ends]
        return self.walk.offset(inside, self.axis)

    def get(self, row: Int, column: Int = 0) -> Value:
        """The nearest element that there is."""
        return self.walk.at(self.start + self._offset(row, column))

    def set(self, row: Value, column: Value, value: Value) -> None:
        """Unless there is no such element."""
        with row.k.when((row < self.height) & (column < self.width)):
            self.walk.k.store(self.walk.address(self.start + self._offset(row, column)), [value])

    def rows(self, first: Value) -> Factor:
        return Factor(
            self.walk,
            line=lambda row: self.start + self._offset(row=first + row),
            step=lambda column: self._offset(column=column),
            is_along_depth=not self.walk.is_contiguous(self.axis),
        )

    def columns(self, first: Value) -> Factor:
        return Factor(
            self.walk,
            line=lambda column: self.start + self._offset(column=first + column),
            step=lambda row: self._offset(row=row),
            is_along_depth=self.walk.is_contiguous(self.axis),
        )


class _Block:
    """What the forward and the gradient kernels share."""

    def __init__(self, scope: Scope, options: Options) -> None:
        k, (grid, batch, *sizes) = scope.k, scope.spaces
        self.k, self.options, self.settings = k, options, options.settings
        self.queries, self.keys, self.d, self.e = (space.count for space in sizes)
        (self._head, down, across), _ = grid.point(scope.first_of_block(1))
        self._index = batch.point(self._head)[0]
        self.top = down * (options.own * SIDE)
        self.leftmost = across * (options.columns * SIDE)
        self.inputs, self.outputs = (
            scope.operands[: options.inputs],
            scope.operands[options.inputs :],
        )
        self.element = element = type_of(self.inputs[0].dtype)
        self.tile = Tile(scope, element)
        self.rows = [self.top + self.tile.row + i * SIDE for i in range(options.own)]
        self._left = Panel(k, element, options.own)
        self._right = Panel(k, element, max(options.others, options.columns))
        self._weights = Panel(k, element, options.own, options.others * SIDE)
        self.one = k.constant(scope.index_type, 1)

        mask, *numbers = extras_of(self.settings, self.inputs)
        self._mask = self.matrix(mask, self.queries, self.keys) if mask else None
        self._offset, self._key, self._counter = (x.at(0) if x else None for x in numbers)
        self.start, self.end = self.one - 1, self.queries if self._owns_keys else self.keys
        if self._offset is not None:
            limits = -self.queries.to(I64), self.keys.to(I64)
            self._offset = k.smaller(k.larger(self._offset, limits[0]), limits[1]).to(self.one.type)
            if self._owns_keys:
                self.start = k.larger(self.top - self._offset, 0)
            else:
                self.end = k.smaller(self.top + options.own * SIDE + self._offset, self.keys)

    @property
    def _owns_keys(self) -> bool:
        return _owns_keys(self.options.result)

    def matrix(self, walk: Walk, height: Value, width: Value) -> _Matrix:
        return _Matrix(walk, walk.offset(self._index), len(self._index), height, width)

    def products(self, of_queries: _Matrix, of_keys: _Matrix, first: Value) -> Sums:
        """Of its own rows of one matrix, and the others' rows of the other from `first` on."""
        own, others = (of_keys, of_queries) if self._owns_keys else (of_queries, of_keys)
        factors, counts = (own.rows(self.top), others.rows(first)), self.options[3:5]
        return self.tile.multiplier((self._left, self._right), factors, counts)(0, own.width)

    def places(self, first: Value) -> Iterator[tuple[int, int, Value, Value]]:
        """Where each of a thread's products is in its `Sums`, and then its query and its key."""
        for (i, row), j in product(enumerate(self.rows), range(self.options.others)):
            other = first + self.tile.column + j * SIDE
            yield (i, j, other, row) if self._owns_keys else (i, j, row, other)

    def exists(self, query: Value, key: Value) -> Value:
        return (query < self.queries) & (key < self.keys)

    def score(self, raw: Value, query: Value, key: Value) -> Value:
        score, is_seen = raw * self.settings.scale, self.exists(query, key)
        if self._mask is not None:
            given = self._mask.get(query, key)
            is_seen, score = (
                (is_seen & given, score) if given.type == BOOL else (is_seen, score + given)
            )
        if self._offset is not None:
            is_seen &= key <= query + self._offset
        return self.k.select(is_seen, score, -math.inf)

    def dropped(self, x: Value, query: Value, key: Value) -> Value:
        if self._key is None:
            return x
        row = self.queries.to(I64) * self._head.to(I64) + query.to(I64)
        number = (row * self.keys.to(I64) + key.to(I64)).to(U64)
        bits = pointwise.FUNCTIONS["random_bits"](self._key, number + self._counter)
        return self.k.select(bits < self.settings.drop_below, 0.0, x * self.settings.boost)

    def set_weight(self, i: int, j: int, weight: Value) -> None:
        self._weights.set(self.tile.column + j * SIDE, self.tile.row + i * SIDE, weight)

    def weighted(self, matrix: _Matrix, first: Value) -> Sums:
        """The weights that have been set, times the rows of `matrix` from `first` on."""
        k, options = self.k, self.options
        sums = self.tile.zeros(options.own, options.columns)
        stage = self.tile.stager(self._right, matrix.columns(self.leftmost), options.columns)
        with k.loop(0, k.smaller(self.end - first, options.others * SIDE), SIDE) as skipped:
            stage(first + skipped, self.end)
            self.tile.accumulate(sums, self._weights, self._right, skipped)
        return sums

    def along_rows(
        self, shares: Sequence[Value], combine: Callable[[Value, Value], Value]
    ) -> list[Value]:
        """For each of a thread's rows, the shares of all the threads that have it, combined."""
        k, lines = self.k, [self.tile.row + i * SIDE for i in range(len(shares))]
        for line, share in zip(lines, shares, strict=True):
            self._left.set(self.tile.column, line, share)
        k.barrier()
        totals = [k.variable(self._left.get(self.one - 1, line)) for line in lines]
        with k.loop(self.one, SIDE) as column:
            for line, total in zip(lines, totals, strict=True):
                total.set(combine(self._left.get(column, line), total.get()))
        k.barrier()
        return [total.get() for total in totals]

    def write(self, result: _Matrix, values: Sequence[Sequence[Value]]) -> None:
        for row, found in zip(self.rows, values, strict=True):
            for j, value in enumerate(found):
                result.set(row, self.leftmost + self.tile.column + j * SIDE, value)


def emit(scope: Scope, options: Options) -> None:
    block = _Block(scope, options)
    shapes = (block.queries, block.d), (block.keys, block.d), (block.keys, block.e)
    q, k, v = (block.matrix(x, *shape) for x, shape in zip(block.inputs, shapes, strict=False))
    (_emit_forward if options.result == "output" else _emit_gradient)(block, q, k, v)


def _emit_forward(block: _Block, queries: _Matrix, keys: _Matrix, values: _Matrix) -> None:
    """Sums are kept relative to the largest score so far, and scaled down when that grows."""
    k, options = block.k, block.options
    sums, totals = (
        block.tile.zeros(options.own, options.columns),
        block.tile.zeros(1, options.own)[0],
    )
    peaks = [k.variable(k.constant(block.element, -math.inf)) for _ in block.rows]

    def shift_for(peak: Value) -> Value:
        return k.select(peak.equals(-math.inf), 0.0, peak)

    with k.loop(block.start, block.end, options.others * SIDE) as first:
        raw, places = block.products(queries, keys, first), list(block.places(first))
        scores = [block.score(raw[i][j].get(), query, key) for i, j, query, key in places]
        largest = [peak.get() for peak in peaks]
        for (i, *_), score in zip(places, scores, strict=True):
            largest[i] = k.larger(score, largest[i])
        largest = block.along_rows(largest, k.larger)
        shifts = list(map(shift_for, largest))
        decays = [_exp(peak.get() - shift) for peak, shift in zip(peaks, shifts, strict=True)]
        for i, decay in enumerate(decays):
            peaks[i].set(largest[i])
            totals[i].set(totals[i].get() * decay)
        for (i, j, query, key), score in zip(places, scores, strict=True):
            power = _exp(score - shifts[i])
            totals[i].set(totals[i].get() + power)
            block.set_weight(i, j, block.dropped(power, query, key))
        for row, parts, decay in zip(sums, block.weighted(values, first), decays, strict=True):
            for total, part in zip(row, parts, strict=True):
                total.set(total.get() * decay + part.get())

    whole = block.along_rows([total.get() for total in totals], operator.add)
    reciprocals = [k.select(total.equals(0.0), 0.0, 1.0 / total) for total in whole]
    output, *per_row = block.outputs
    block.write(
        block.matrix(output, block.queries, block.e),
        [[x.get() * factor for x in row] for row, factor in zip(sums, reciprocals, strict=True)],
    )
    shifts = [shift_for(peak.get()) for peak in peaks]
    for walk, numbers in zip(per_row, (shifts, reciprocals), strict=True):
        block.write(block.matrix(walk, block.queries, block.one), [[x] for x in numbers])


def _emit_gradient(block: _Block, queries: _Matrix, keys: _Matrix, values: _Matrix) -> None:
    k, options = block.k, block.options
    grads = block.matrix(block.inputs[3], block.queries, block.e)
    expected, peaks, reciprocals = (
        block.matrix(x, block.queries, block.one) for x in block.inputs[4:7]
    )
    like, matrix = {
        "of queries": (queries, keys),
        "of keys": (keys, queries),
        "of values": (values, grads),
    }[options.result]
    sums = block.tile.zeros(options.own, options.columns)
    with k.loop(block.start, block.end, options.others * SIDE) as first:
        raw = block.products(queries, keys, first)
        of_weights = None if like is values else block.products(grads, values, first)
        for i, j, query, key in block.places(first):
            power = _exp(block.score(raw[i][j].get(), query, key) - peaks.get(query))
            weight = power * reciprocals.get(query)
            if of_weights is None:
                weight = block.dropped(weight, query, key)
            else:
                surprise = block.dropped(of_weights[i][j].get(), query, key) - expected.get(query)
                weight = _scale(weight, surprise) * block.settings.scale
            block.set_weight(i, j, k.select(block.exists(query, key), weight, 0.0))
        for row, parts in zip(sums, block.weighted(matrix, first), strict=True):
            for total, part in zip(row, parts, strict=True):
                total.set(total.get() + part.get())
    result = block.matrix(block.outputs[0], like.height, like.width)
    block.write(result, [[total.get() for total in row] for row in sums])
