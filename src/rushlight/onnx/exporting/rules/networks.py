"""Products, convolution, attention, softmax and loops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from math import prod
from string import ascii_letters
from typing import Any

from rushlight.ir.dtypes import bool_, float32
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.composites.attention import Attention, extras_of
from rushlight.ir.ops.composites.linear import Linear
from rushlight.ir.ops.composites.normalization import LogSoftmax, Softmax
from rushlight.ir.ops.contractions import Contract, Matmul
from rushlight.ir.ops.control.recurrence import Recurrence
from rushlight.ir.ops.convolutions import Convolution
from rushlight.ir.ops.movement import Broadcast, Reshape, broadcast, positions, reshape, transpose
from rushlight.ir.ops.reductions import Max
from rushlight.ir.ops.sources import argument, known_number
from rushlight.ir.primitive import Fusion, MultiPrimitive, ResultType, primitive
from rushlight.ir.symbols import Symbol
from rushlight.onnx.exporting.rules.movement import is_same
from rushlight.onnx.exporting.writer import Value, Writer, pruned, rule


@primitive
class Operator(MultiPrimitive):
    """One of ONNX's own. It is only ever written, and never computed."""

    kind: str
    # For each input: `...` if it is the next node, `None` if it is left out, or a tuple of lengths.
    forms: tuple[Any, ...]
    attributes: tuple[tuple[str, Any], ...]
    types: tuple[ResultType, ...]
    fusion = Fusion.OPAQUE

    def result_types(self, *inputs: Node) -> Sequence[ResultType]:
        return self.types


@rule(Operator)
def _operator(w: Writer, y: Any, *nodes: Node) -> list[str]:
    op, remaining = y.op, iter(nodes)
    inputs = [next(remaining) if form is ... else form and w.vector(form) for form in op.forms]
    return w.several(op.kind, len(op.types), *inputs, **dict(op.attributes))


@rule(Matmul)
def _matmul(w: Writer, y: Node, a: Node, b: Node) -> Value:
    return w.add("MatMul", a, b)


@rule(Linear)
def _linear(w: Writer, y: Node, x: Node, weight: Node, *bias: Node) -> Value:
    if x.ndim == 2:
        return w.add("Gemm", x, weight, *bias, transB=1)
    product = w.add("MatMul", x, transpose(weight))
    return w.add("Add", product, *bias) if bias else product


@rule(Contract)
def _contract(w: Writer, y: Any, a: Node, b: Node) -> Value:
    full = [n if is_same(m, 1) else m for m, n in zip(a.shape, b.shape, strict=True)]
    own = [[axis for axis, n in enumerate(x.shape) if not is_same(n, 1)] for x in (a, b)]
    kept = [axis for axis, n in enumerate(full) if not is_same(n, 1) and axis not in y.op.axes]
    left, right, result = ("".join(ascii_letters[i] for i in axes) for axes in (*own, kept))
    given = [
        reshape(x, tuple(x.shape[i] for i in axes)) for x, axes in zip((a, b), own, strict=True)
    ]
    return w.reshaped(w.add("Einsum", *given, equation=f"{left},{right}->{result}"), y.shape)


@rule(Convolution)
def _convolution(w: Writer, y: Any, x: Node, weight: Node, *bias: Node) -> Value | None:
    op, (before, after) = y.op, zip(*y.op.padding, strict=True)
    if any(type(n) is Symbol or n < 0 for n in before + after):
        padded = w.add("Pad", x, w.vector((0, 0, *before, 0, 0, *after)))
        before = after = (0,) * len(before)
    else:
        padded = w.name(x)
    options = {"strides": op.stride, "dilations": op.dilation, "group": op.groups}
    return w.add("Conv", padded, weight, *bias, pads=before + after, **options)


@rule(pw.add)
def _add(w: Writer, y: Node, a: Node, b: Node) -> Value | None:
    """A convolution takes in its bias."""
    is_bias = isinstance(a.op, Convolution) and isinstance(b.op, Reshape) and b.inputs[0].ndim == 1
    if (
        is_bias
        and b.ndim == a.ndim - 1
        and is_same(b.shape[0], a.shape[1])
        and b.size == a.shape[1]
    ):
        return _convolution(w, a, *a.inputs, *b.inputs)
    return w.add("Add", a, b)


@rule(Softmax, LogSoftmax)
def _softmax(w: Writer, y: Any, x: Node) -> Value | None:
    return w.add(type(y.op).__name__, x, axis=y.op.axes[0]) if len(y.op.axes) == 1 else None


@rule(Attention)
def _attention(w: Writer, y: Any, q: Node, k: Node, v: Node, *rest: Node) -> list[Value] | None:
    if q.dtype is not float32 or not y.op.settings.scale > 0:
        return None
    (mask, offset, _, _), (*lead, queries, _) = extras_of(y.op.settings, rest), q.shape
    keys, options = k.shape[-2], {"scale": y.op.settings.scale}
    if offset and not mask and is_same(known_number(offset), 0) and is_same(queries, keys):
        options["is_causal"] = 1
    elif offset:
        rows, columns = (
            positions((*lead, queries, keys), at, q.device) for at in (q.ndim - 2, q.ndim - 1)
        )
        visible = pw.less_equal(columns, rows + offset)
        if mask is None or mask.dtype is bool_:
            mask = visible if mask is None else mask & visible
        else:
            mask = pw.where(visible, mask, -math.inf)
    given = [_in_heads(x) for x in (q, *_shared(k, v))]
    if mask is not None:
        heads = mask.shape[1:-2] if all(is_same(n, 1) for n in mask.shape[1:-2]) else lead[1:]
        given.append(_in_heads(broadcast(mask, (*mask.shape[:-2][:1], *heads, queries, keys))))
    result, shape = w.add("Attention", *given, **options), (*lead, queries, v.shape[-1])
    result = result if len(lead) == 2 else w.reshaped(result, shape)
    if mask is not None:  # Runtimes differ on a query that sees no key.
        sees = Max((mask.ndim - 1,))(mask if mask.dtype is bool_ else pw.less(-math.inf, mask))
        result = w.add("Where", sees, result, w.constant(0, q.dtype))
    return [result, *y.op.expand(q, k, v, *rest)[1:]]


def _shared(k: Node, v: Node) -> tuple[Node, Node]:
    """Without the repeats for each head of a group, which ONNX makes itself."""
    if k.ndim == 5 and all(isinstance(x.op, Broadcast) for x in (k, v)):
        own = k.inputs[0], v.inputs[0]
        if all(x.ndim == 5 and all(map(is_same, x.shape, (*k.shape[:2], 1))) for x in own):
            return own
    return k, v


def _in_heads(x: Node) -> Node:
    """As `(batch, heads, length, width)`."""
    lead = x.shape[:-2]
    return reshape(x, (prod(lead[:1]), prod(lead[1:]), *x.shape[-2:]))


@rule(Recurrence)
def _recurrence(w: Writer, y: Any, *inputs: Node) -> list[Value]:
    op: Recurrence = y.op
    initial, sequences, constants = op.split(inputs)
    looped = [argument(*x[:3]) for x in op.step.arguments[: op.carries + op.sequences]]
    w.values.update({x: w.fresh("item") for x in looped})
    outer, w.nodes = w.nodes, []
    results = op.step(*looped, *constants)
    # The body gives each carry twice: to hand it on, and to gather it.
    results = [*results[: op.carries], *results]
    names = [w.add("Identity", x) for x in results]
    body = w.onnx.helper.make_graph(
        pruned(w.nodes, set(names)),
        "step",
        [w.declared(w.name(x), x.shape, x.dtype) for x in looped],
        [w.declared(name, x.shape, x.dtype) for name, x in zip(names, results, strict=True)],
    )
    w.nodes = outer
    gathered: list[Any] = w.several(
        "Scan",
        len(names),
        *initial,
        *sequences,
        body=body,
        num_scan_inputs=op.sequences,
        scan_input_directions=[int(op.reverse)] * op.sequences,
        scan_output_directions=[int(op.reverse)] * len(op.step.results),
    )[op.carries :]
    for at, first in enumerate(initial):
        pieces = [w.add("Unsqueeze", first, w.vector([0])), gathered[at]]
        gathered[at] = w.add("Concat", *(pieces[::-1] if op.reverse else pieces), axis=0)
    return gathered
