"""Attention itself, a block of queries at a time."""

from __future__ import annotations

import math

from rushlight.backends.cpu.templates.attention.head import Head, InKernel, Matrix
from rushlight.backends.cpu.templates.blocking import MAX_DEPTH
from rushlight.codegen import pointwise
from rushlight.codegen.builder import KernelBuilder
from rushlight.codegen.loops import ceil_div
from rushlight.codegen.pointers import Pointer
from rushlight.codegen.values import F32, U16, U32, Int, Value

_exp = pointwise.FUNCTIONS["exp"]


def emit_forward(k: KernelBuilder, p: InKernel, task: Value, scratch: Pointer) -> None:
    head = Head(k, p, task // p.shares, scratch)
    keys, values = _in_pairs(head) if p.tile.micro.group > 1 else head.keys_and_values()
    with k.loop(task % p.shares * head.width, p.queries, p.shares * head.width) as first:
        _emit_block(head, keys, values, first)


def _emit_block(head: Head, keys: Matrix, values: Matrix, first: Value) -> None:
    """Attention for the block of queries from `first` on."""
    k, p, width, lanes = head.k, head.p, head.width, head.lanes
    (d, e), queries = p.sizes, head.matrix(p.inputs[0])
    output, peaks, reciprocals = map(head.matrix, p.outputs)
    packed, scores, sums, spare = head.arrays
    count = k.smaller(width, p.queries - first)
    seen = head.visible(first + count)

    head.copy(p.transpose, queries.from_row(first).start, queries.row_step, d, count, packed, width)
    head.multiply(keys, seen, _words_of(head, packed, d), packed, scores, width, 0)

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
        left = values.from_row(start // p.tile.micro.group).transposed
        head.multiply(left, e, _words_of(head, weights, end - start), weights, sums, width, start)

    for column, total in totals.items():
        reciprocal = k.select(total.get().equals(0.0), 0.0, 1.0 / total.get())
        for result, value in ((peaks, shifts[column]), (reciprocals, reciprocal)):
            result.from_row(first + column).start.store(value, head.present(first + column))
        with k.loop(e) as row:
            place = sums + (row * width + column)
            place.store(place.load(lanes) * reciprocal)
    head.write_panel(sums, spare, output.from_row(first), count, e)


def _words_of(head: Head, panel: Pointer, depth: Value) -> Value:
    """Have `panel` hold the words that the tile reads, and give its depth in those."""
    if head.tile.micro.group == 1:
        return depth
    matrix = Matrix(panel, head.width, 1)
    _pair_rows(head, matrix, depth, head.width, matrix)
    return depth + 1 >> 1


def _in_pairs(head: Head) -> list[Matrix]:
    """Keys and values in words of two bfloat16: along each key, and from one value to the next."""
    k, p, lanes = head.k, head.p, head.lanes
    (keys, values), count = map(head.matrix, p.inputs[1:3]), head.visible(p.queries)
    d_room, e_room = (ceil_div(size, lanes) * lanes for size in p.sizes)
    copies = [Matrix(head.copies[0], d_room >> 1, 1), Matrix(head.copies[1], e_room, 1)]
    with k.loop(count) as row, k.loop(0, p.sizes[0], lanes) as at:
        key = (keys.from_row(row).start + at).load(lanes, k.lanes_below(p.sizes[0] - at, lanes))
        (copies[0].from_row(row).start.cast(U16) + at).store((key.bits_as(U32) >> 16).to(U16))
    _pair_rows(head, values, count, p.sizes[1], copies[1])
    return copies


def _pair_rows(head: Head, source: Matrix, rows: Value, size: Int, target: Matrix) -> None:
    """Round each two rows into one of words. An odd last row is paired with zeros."""
    k, lanes = head.k, head.lanes
    with k.loop(0, rows, 2) as row:
        starts = [source.from_row(k.smaller(row + n, rows - 1)).start for n in (0, 1)]
        kept = k.select(row + 1 < rows, k.constant(U32, 0xFFFF_0000), 0)

        def pair(at: Value, mask: Value | None) -> None:
            low, high = ((x + at).load(lanes, mask).bits_as(U32) + 0x8000 for x in starts)
            (target.from_row(row >> 1).start + at).store((low >> 16 | high & kept).bits_as(F32))

        k.vector_loop(0, size, lanes, pair)
