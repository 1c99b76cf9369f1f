"""The gradient of attention, which computes the weights again."""

from __future__ import annotations

from rushlight.backends.cpu.templates.attention.head import Head, InKernel, Matrix
from rushlight.codegen import pointwise
from rushlight.codegen.builder import KernelBuilder
from rushlight.codegen.loops import ceil_div
from rushlight.codegen.pointers import Pointer
from rushlight.codegen.values import Value

# It works on this many keys at a time, whose scores stay in the first-level cache.
KEY_BLOCK = 96

_exp, _scale = pointwise.FUNCTIONS["exp"], pointwise.FUNCTIONS["scale"]


def emit_gradient(k: KernelBuilder, p: InKernel, task: Value, scratch: Pointer) -> None:
    head = Head(k, p, task, scratch)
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

    def per_query(matrix: Matrix, query: Value) -> Value:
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
        with k.loop(0, seen, KEY_BLOCK) as start:
            length = k.smaller(KEY_BLOCK, seen - start)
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
                        Matrix(left, width, 1),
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
