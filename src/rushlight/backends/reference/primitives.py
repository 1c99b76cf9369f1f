"""Each primitive, in NumPy. Those that can also be host calls have their rules in `host_calls`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import singledispatch
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rushlight.backends import host_calls
from rushlight.backends.host_calls import Array, trailing, wide
from rushlight.backends.reference.pointwise import apply
from rushlight.ir.graph import Subgraph, type_of
from rushlight.ir.node import Node
from rushlight.ir.ops import movement, pointwise
from rushlight.ir.ops.contractions import Contract, Matmul
from rushlight.ir.ops.control.recurrence import Recurrence
from rushlight.ir.ops.convolutions import Convolution
from rushlight.ir.ops.sources import Iota
from rushlight.ir.ops.windows import Windows
from rushlight.ir.primitive import Composite, GetItem, MultiPrimitive, Primitive
from rushlight.ir.tracer import Trace, traced


def interpret(graph: Subgraph, arguments: Sequence[Array]) -> list[Array]:
    """The graph's outputs. Each value is dropped after its last use."""
    values: dict[Node, Any] = dict(zip(graph.arguments, arguments, strict=True))
    last_use = {source: node for node in graph.nodes for source in node.inputs}
    outputs = set(graph.outputs)
    for node in graph.nodes:
        found = compute(node.op, node, *[values[source] for source in node.inputs])
        results = host_calls.as_declared(node, found)
        values[node] = results if isinstance(node.op, MultiPrimitive) else results[0]
        for source in node.inputs:
            if last_use[source] is node and source not in outputs:
                values.pop(source, None)
    return [values[output] for output in graph.outputs]


@singledispatch
def compute(op: Primitive, node: Node, *inputs: Any) -> Any:
    """The result of `op`, possibly in a wider dtype than `node` has."""
    return host_calls.compute(op, node, *inputs)


@compute.register
def _iota(op: Iota, node: Node) -> Array:
    return np.arange(op.length, dtype=np.int64)


@compute.register
def _get_item(op: GetItem, node: Node, results: list[Array]) -> Array:
    return results[op.index]


@compute.register
def _composite(op: Composite, node: Node, *inputs: Array) -> Any:
    results = interpret(
        traced(Trace(op.name), op.definition, list(map(type_of, node.inputs))), inputs
    )
    return results if isinstance(op, MultiPrimitive) else results[0]


@compute.register
def _pointwise(op: pointwise.Pointwise, node: Node, *inputs: Array) -> Array:
    return apply(op.name, *inputs)


@compute.register
def _reshape(op: movement.Reshape, node: Node, x: Array) -> Array:
    return x.reshape(op.shape)


@compute.register
def _permute(op: movement.Permute, node: Node, x: Array) -> Array:
    return x.transpose(op.order)


@compute.register
def _broadcast(op: movement.Broadcast, node: Node, x: Array) -> Array:
    return np.broadcast_to(x, op.shape)


@compute.register
def _windows(op: Windows, node: Node, x: Array) -> Array:
    every = sliding_window_view(x, op.spans, tuple(range(-len(op.size), 0)))
    return trailing(every, (slice(None, None, step) for step in op.stride + op.dilation))


def _factors(op: Contract | Matmul | Convolution, *operands: Array) -> list[Array]:
    return [wide(x.astype(op.precision.numpy) if op.precision else x) for x in operands]


@compute.register
def _contract(op: Contract, node: Node, a: Array, b: Array) -> Any:
    return host_calls.compute(op, node, *_factors(op, a, b))


@compute.register
def _matmul(op: Matmul, node: Node, a: Array, b: Array) -> Any:
    return np.matmul(*_factors(op, a, b))


@compute.register
def _convolution(op: Convolution, node: Node, x: Array, w: Array) -> Any:
    # Written tap by tap, independently of the expansion that the other back ends run.
    x, w = _factors(op, x, w)
    x = np.pad(x, [(0, 0), (0, 0), *((max(a, 0), max(b, 0)) for a, b in op.padding)])
    x = trailing(x, (slice(max(-before, 0), None) for before, _ in op.padding))
    batch, filters, *counts = node.shape
    x = x.reshape(batch, op.groups, w.shape[1], *x.shape[2:])
    w = w.reshape(op.groups, filters // op.groups, *w.shape[1:])
    result = np.zeros((batch, op.groups, filters // op.groups, int(np.prod(counts))), x.dtype)
    for tap in np.ndindex(w.shape[3:]):
        walks = zip(tap, op.dilation, counts, op.stride, strict=True)
        seen = trailing(x, (slice(i * gap, i * gap + n * step, step) for i, gap, n, step in walks))
        result += trailing(w, tap) @ seen.reshape(*seen.shape[:3], result.shape[-1])
    return result.reshape(node.shape)


@compute.register
def _recurrence(op: Recurrence, node: Node, *inputs: Array) -> list[Array]:
    carries, sequences, constants = op.split(inputs)
    results = [np.empty(shape, dtype.numpy) for shape, dtype in op.result_types(*node.inputs)]
    step, steps = op.step.instance(), range(len(sequences[0]))
    for states, initial in zip(results, carries, strict=False):
        states[-op.reverse] = initial
    for t in reversed(steps) if op.reverse else steps:
        before = [states[t + op.reverse, ...] for states in results[: op.carries]]
        values = interpret(step, [*before, *(x[t, ...] for x in sequences), *constants])
        for at, (result, value) in enumerate(zip(results, values, strict=True)):
            result[t + (at < op.carries and not op.reverse)] = value
    return results
