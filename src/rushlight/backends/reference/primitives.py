"""Each primitive, in NumPy. Other back ends use these for their library calls."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import singledispatch
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rushlight.backends.reference.pointwise import Array, apply
from rushlight.ir.conversion import convert, number_as_array
from rushlight.ir.dtypes import DType, as_dtype
from rushlight.ir.graph import Subgraph, type_of
from rushlight.ir.node import Node
from rushlight.ir.ops import movement, pointwise, reductions
from rushlight.ir.ops.contractions import Contract, Convolution, Matmul
from rushlight.ir.ops.control.recurrence import Recurrence
from rushlight.ir.ops.identities import Identity
from rushlight.ir.ops.indexing import Gather, Scatter
from rushlight.ir.ops.sources import Constant, Iota, Scalar
from rushlight.ir.ops.windows import Fold, Windows
from rushlight.ir.primitive import Composite, GetItem, HostCall, MultiPrimitive, Primitive
from rushlight.ir.shapes import with_extent
from rushlight.ir.tracer import Trace, traced

_UFUNCS: dict[Primitive, np.ufunc] = {
    pointwise.add: np.add,
    pointwise.multiply: np.multiply,
    pointwise.maximum: np.maximum,
    pointwise.minimum: np.minimum,
}


def interpret(graph: Subgraph, arguments: Sequence[Array]) -> list[Array]:
    """The graph's outputs. Each value is dropped after its last use."""
    values: dict[Node, Any] = dict(zip(graph.arguments, arguments, strict=True))
    last_use = {source: node for node in graph.nodes for source in node.inputs}
    outputs = set(graph.outputs)
    for node in graph.nodes:
        values[node] = evaluate(node, [values[source] for source in node.inputs])
        for source in node.inputs:
            if last_use[source] is node and source not in outputs:
                values.pop(source, None)
    return [values[output] for output in graph.outputs]


def evaluate(node: Node, inputs: Sequence[Any]) -> Any:
    """The value of `node` given those of its inputs: an array, or for a tuple a list of them."""
    result = compute(node.op, node, *inputs)
    if isinstance(node.op, MultiPrimitive):
        types = node.op.result_types(*node.inputs)
        return [_as_declared(node, x, *declared) for x, declared in zip(result, types, strict=True)]
    return _as_declared(node, result, node.shape, node.dtype)


def _as_declared(node: Node, result: Any, shape: tuple[int, ...], dtype: DType) -> Array:
    array = np.asarray(result)
    assert array.shape == shape, f"{node} gave shape {array.shape}"
    return array if array.dtype == dtype.numpy else convert(array, dtype)


def _wide(x: Array) -> Array:
    """`x` in the type that sums of it are accumulated in."""
    dtype = as_dtype(x.dtype)
    return x.astype(
        np.float64 if dtype.is_float else np.complex128 if dtype.is_complex else x.dtype, copy=False
    )


def _trailing(x: Array, key: Iterable[int | slice]) -> Array:
    """A view of `x` with `key` applied to its last axes."""
    whole: tuple[Any, ...] = (..., *key)
    return np.asarray(x[whole])


@singledispatch
def compute(op: Primitive, node: Node, *inputs: Any) -> Any:
    """The result of `op`, possibly in a wider dtype than `node` has."""
    raise NotImplementedError(f"the reference back end has no rule for {op.name}")


@compute.register
def _scalar(op: Scalar, node: Node) -> Array:
    return number_as_array(node.data, node.dtype)


@compute.register
def _constant(op: Constant, node: Node) -> Array:
    return number_as_array(op.value, node.dtype)


@compute.register
def _iota(op: Iota, node: Node) -> Array:
    return np.arange(op.length, dtype=np.int64)


@compute.register
def _identity(op: Identity, node: Node, x: Array, *others: Array) -> Array:
    return x


@compute.register
def _pick(op: GetItem, node: Node, results: list[Array]) -> Array:
    return results[op.index]


@compute.register
def _library(op: HostCall, node: Node, *inputs: Array) -> Any:
    return op.compute(*inputs)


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
def _cast(op: pointwise.Cast, node: Node, x: Array) -> Array:
    return convert(x, op.dtype)


@compute.register
def _bitcast(op: pointwise.Bitcast, node: Node, x: Array) -> Array:
    return x.view(op.dtype.numpy)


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
def _slice(op: movement.Slice, node: Node, x: Array, *starts: Array) -> Array:
    if 0 in op.shape:
        return np.empty(op.shape, x.dtype)
    begins = dict(zip(op.offset_axes, map(int, starts), strict=True))
    walks = dict(zip(op.axes, zip(op.shape, op.steps, strict=True), strict=True))
    key: list[Any] = []
    for axis in range(x.ndim):
        start = begins.get(axis, 0)
        length, step = walks.get(axis, (1, 1))
        stop = start + length * step
        key.append(slice(start, None if stop < 0 else stop, step))
    walked = [axis for axis in op.axes if axis is not None]
    fixed = [axis for axis in range(x.ndim) if axis not in walked]
    return x[(*key, ...)].transpose(walked + fixed).reshape(op.shape)


@compute.register
def _slice_update(
    op: movement.SliceUpdate, node: Node, x: Array, update: Array, *starts: Array
) -> Array:
    result = np.array(x)
    _slice(op.region, node, result, *starts)[...] = update
    return result


@compute.register
def _pad(op: movement.Pad, node: Node, x: Array) -> Array:
    result = np.full(node.shape, number_as_array(op.fill, node.dtype))
    inside = (slice(before, before + n) for (before, _), n in zip(op.widths, x.shape, strict=True))
    result[tuple(inside)] = x
    return result


@compute.register
def _concat(op: movement.Concat, node: Node, *pieces: Array) -> Array:
    return np.concatenate(pieces, op.axis)


@compute.register
def _windows(op: Windows, node: Node, x: Array) -> Array:
    every = sliding_window_view(x, op.spans, tuple(range(-len(op.size), 0)))
    return _trailing(every, (slice(None, None, step) for step in op.stride + op.dilation))


@compute.register
def _fold(op: Fold, node: Node, x: Array) -> Array:
    x, windows = _wide(x), op.windows
    result, counts = np.zeros(node.shape, x.dtype), windows.counts(op.lengths)
    for tap in np.ndindex(windows.size):
        walks = zip(tap, windows.dilation, counts, windows.stride, strict=True)
        where = (slice(i * gap, i * gap + count * step, step) for i, gap, count, step in walks)
        _trailing(result, where)[...] += _trailing(x, tap)
    return result


@compute.register
def _reduce(op: reductions.Reduction, node: Node, x: Array) -> Any:
    x = _wide(x)
    return _UFUNCS[op.combine].reduce(x, op.axes, x.dtype, keepdims=True)


@compute.register
def _cumulate(op: reductions.Scan, node: Node, x: Array) -> Any:
    x = _wide(x)
    return _UFUNCS[op.combine].accumulate(x, op.axis, x.dtype)


@compute.register
def _gather(op: Gather, node: Node, x: Array, indices: Array) -> Array:
    if node.size == 0:
        return np.empty(node.shape, x.dtype)
    x = np.broadcast_to(x, with_extent(node.shape, op.axis, x.shape[op.axis]))
    return np.take_along_axis(x, indices, op.axis)


@compute.register
def _scatter(op: Scatter, node: Node, x: Array, indices: Array, updates: Array) -> Array:
    key: list[Any] = list(np.indices(updates.shape, sparse=True))
    key[op.axis] = np.broadcast_to(indices, updates.shape)
    if op.mode == "add":
        result = np.array(_wide(x))
        np.add.at(result, tuple(key), _wide(updates))
    else:
        result = np.array(x)
        # NumPy may visit repeated indices in any order unless they are one flat array.
        places = [np.broadcast_to(part, updates.shape).ravel() for part in key]
        result[tuple(places)] = updates.ravel()
    return result


@compute.register
def _contract(op: Contract, node: Node, a: Array, b: Array) -> Any:
    full = np.broadcast_shapes(a.shape, b.shape)
    labels = list(range(a.ndim))
    kept = [axis for axis in labels if axis not in op.axes]
    # An operand of length 1 on a summed axis still counts once for each element of the other.
    a, b = (
        np.broadcast_to(_wide(x), [full[i] if i in op.axes else x.shape[i] for i in labels])
        for x in (a, b)
    )
    return np.einsum(a, labels, b, labels, kept, optimize=True).reshape(node.shape)


@compute.register
def _matmul(op: Matmul, node: Node, a: Array, b: Array) -> Any:
    return np.matmul(_wide(a), _wide(b))


@compute.register
def _convolution(op: Convolution, node: Node, x: Array, w: Array) -> Any:
    # Written tap by tap, independently of the expansion that the other back ends run.
    x = np.pad(_wide(x), [(0, 0), (0, 0), *((max(a, 0), max(b, 0)) for a, b in op.padding)])
    x = _trailing(x, (slice(max(-before, 0), None) for before, _ in op.padding))
    batch, filters, *counts = node.shape
    x = x.reshape(batch, op.groups, w.shape[1], *x.shape[2:])
    w = _wide(w).reshape(op.groups, filters // op.groups, *w.shape[1:])
    result = np.zeros((batch, op.groups, filters // op.groups, int(np.prod(counts))), x.dtype)
    for tap in np.ndindex(w.shape[3:]):
        walks = zip(tap, op.dilation, counts, op.stride, strict=True)
        seen = _trailing(x, (slice(i * gap, i * gap + n * step, step) for i, gap, n, step in walks))
        result += _trailing(w, tap) @ seen.reshape(*seen.shape[:3], result.shape[-1])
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
