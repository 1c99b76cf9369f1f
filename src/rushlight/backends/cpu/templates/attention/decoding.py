"""Attention for a few queries, which would leave most of a vector of queries empty.

Vectors run along each key and each value instead, so both are read once, in order.
"""

from __future__ import annotations

import math
import operator

from rushlight.backends.cpu.templates.attention.head import Head, InKernel, Matrix
from rushlight.backends.cpu.templates.blocking import MAX_DEPTH
from rushlight.codegen import pointwise
from rushlight.codegen.builder import KernelBuilder
from rushlight.codegen.loops import ceil_div
from rushlight.codegen.pointers import Pointer
from rushlight.codegen.values import Value

_exp = pointwise.FUNCTIONS["exp"]


def emit_decoding(k: KernelBuilder, p: InKernel, task: Value, scratch: Pointer) -> None:
    head = Head(k, p, task, scratch)
    lanes, e, seen = head.lanes, p.sizes[1], head.visible(p.queries)
    scores = Matrix(head.arrays[0], ceil_div(p.keys, lanes) * lanes, 1)
    values, sums = head.matrix(p.inputs[2]), head.arrays[1]
    output, peaks, reciprocals = map(head.matrix, p.outputs)
    _fill_scores(head, scores, seen)

    with k.loop(p.queries) as query:
        row, largest = scores.from_row(query).start, k.variable(head.filled(-math.inf))
        with k.loop(0, seen, lanes) as key:
            largest.set(k.larger((row + key).load(lanes), largest.get()))
        peak, total = k.fold_lanes(largest.get(), k.larger), k.variable(head.filled(0))
        shift = k.select(peak.equals(-math.inf), 0.0, peak)
        with k.loop(0, seen, lanes) as key:
            (row + key).store(power := _exp((row + key).load(lanes) - shift))
            total.set(total.get() + power)
        whole = k.fold_lanes(total.get(), operator.add)
        peaks.from_row(query).start[0] = shift
        reciprocals.from_row(query).start[0] = k.select(whole.equals(0.0), 0.0, 1.0 / whole)

    head.clear(sums, p.queries * e)
    with k.loop(0, seen, MAX_DEPTH) as start, k.loop(0, e, head.width) as column:
        weights, depth = (
            scores._replace(start=scores.start + start),
            k.smaller(MAX_DEPTH, seen - start),
        )
        panel = values.from_row(start).start + column
        head.multiply(weights, p.queries, depth, panel, sums + column, e, start, values.row_step)
    with k.loop(p.queries) as query, k.loop(0, e, lanes) as at:
        mean = (sums + (query * e + at)).load(lanes) * reciprocals.from_row(query).start[0]
        (output.from_row(query).start + at).store(mean)


def _fill_scores(head: Head, scores: Matrix, seen: Value) -> None:
    """Each query's scores, with minus infinity from `seen` to the end of that vector."""
    k, p, lanes = head.k, head.p, head.lanes
    queries, keys, values = map(head.matrix, p.inputs[:3])
    with k.loop(0, seen, lanes) as first:
        rows = [keys.from_row(k.smaller(first + n, seen - 1)).start for n in range(lanes)]
        with k.loop(p.queries) as query:
            # Meanwhile the next keys arrive, and the values that go with these.
            with k.loop(query, lanes, p.queries) as n:
                for matrix, row, size in ((keys, lanes, p.sizes[0]), (values, 0, p.sizes[1])):
                    with k.loop(0, size, matrix.start.per_line) as at:
                        (matrix.from_row(first + row + n).start + at).prefetch(level=2)
            sums = [k.variable(head.filled(0)) for _ in rows]
            with k.loop(0, p.sizes[0], lanes) as at:
                factor = (queries.from_row(query).start + at).load(lanes)
                for total, key in zip(sums, rows, strict=True):
                    total.set(k.fma(factor, (key + at).load(lanes), total.get()))
            raw = _sum_of_each([total.get() for total in sums])
            (scores.from_row(query).start + first).store(head.scores_of_query(raw, query, first))


def _sum_of_each(vectors: list[Value]) -> Value:
    """The vector whose lane `n` is the sum of `vectors[n]`."""
    k, lanes = vectors[0].k, len(vectors)
    while len(vectors) > 1:
        # Each has a run of lanes for each of its sums, whose halves are added.
        half = len(vectors) // 2
        low = [lane for lane in range(2 * lanes) if not lane // half % 2]
        vectors = [
            k.shuffle(a, b, low) + k.shuffle(a, b, [lane + half for lane in low])
            for a, b in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    return vectors[0]
