"""Views, joining, and reading and writing at indices."""

from __future__ import annotations

from math import prod
from typing import Any

from rushlight.ir.node import Node
from rushlight.ir.ops.composites.split import Split
from rushlight.ir.ops.indexing import Gather, Scatter
from rushlight.ir.ops.movement import (
    Broadcast,
    Concat,
    Pad,
    Permute,
    Reshape,
    Slice,
    SliceUpdate,
    broadcast,
    positions,
    reshape,
    zeros,
)
from rushlight.ir.ops.sources import iota, known_number
from rushlight.ir.ops.windows import Fold, Windows
from rushlight.ir.shapes import Shape, with_extent
from rushlight.ir.symbols import Symbol
from rushlight.onnx.exporting.writer import Value, Writer, rule

_REDUCTIONS = {"set": "none", "add": "add", "multiply": "mul", "maximum": "max", "minimum": "min"}


def is_same(a: Any, b: Any) -> bool:
    """Whether two lengths are equal whatever the free axes are. Asking makes no condition."""
    return a is b if Symbol in (type(a), type(b)) else bool(a == b)


@rule(Reshape)
def _reshape(w: Writer, y: Any, x: Node) -> Value:
    """Runtimes and converters understand a constant shape best, where 0 keeps a length."""
    while isinstance(x.op, Reshape):
        x = x.inputs[0]
    lengths = [
        0 if type(n) is Symbol and x.shape[axis:] and is_same(n, x.shape[axis]) else n
        for axis, n in enumerate(y.shape)
    ]
    unknown = [axis for axis, n in enumerate(lengths) if type(n) is Symbol]
    if len(unknown) > 1 or any(is_same(n, 0) for n in y.shape) or any(map(_may_be_0, y.shape)):
        return w.reshaped(x, y.shape)
    return w.add("Reshape", x, w.vector([-1 if type(n) is Symbol else n for n in lengths]))


def _may_be_0(length: Any) -> bool:
    return type(length) is Symbol and length.least < 1


@rule(Permute)
def _permute(w: Writer, y: Any, x: Node) -> Value:
    return w.add("Transpose", x, perm=y.op.order)


@rule(Broadcast)
def _broadcast(w: Writer, y: Node, x: Node) -> Value:
    return w.add("Expand", x, w.vector(y.shape))


@rule(Concat)
def _concat(w: Writer, y: Any, *pieces: Node) -> Value:
    return w.add("Concat", *pieces, axis=y.op.axis)


@rule(Split)
def _split(w: Writer, y: Any, x: Node) -> list[str]:
    return w.several("Split", y.op.count, x, axis=y.op.axis, num_outputs=y.op.count)


@rule(Pad)
def _pad(w: Writer, y: Any, x: Node) -> Value:
    before, after = zip(*y.op.widths, strict=True)
    return w.add("Pad", x, w.vector(before + after), w.constant(y.op.fill, y.dtype))


@rule(Slice)
def _slice(w: Writer, y: Any, x: Node, *offsets: Node) -> Value:
    op: Slice = y.op
    walked = [axis for axis in op.axes if axis is not None]
    if len(set(walked)) < len(walked):
        return reshape(Gather(0)(reshape(x, (x.size,)), _flat_places(op, x, offsets)), y.shape)
    given = [at if (n := known_number(at)) is None else n for at in offsets]
    starts = dict(zip(op.offset_axes, given, strict=True))
    walks = dict(zip(op.axes, zip(op.shape, op.steps, strict=True), strict=True))
    cuts = []
    for axis, length in enumerate(x.shape):
        start, (count, step) = starts.get(axis, 0), walks.get(axis, (1, 1))
        if axis in starts or step != 1 or not is_same(count, length):
            # Going backwards, the end is counted from the back, since -1 is not before the front.
            cuts.append((start, start + (count * step - length * (step < 0)), axis, step))
    result = w.add("Slice", x, *map(w.vector, zip(*cuts, strict=True))) if cuts else w.name(x)
    if dropped := [axis for axis in range(x.ndim) if axis not in walked]:
        result = w.add("Squeeze", result, w.vector(dropped))
    if walked != sorted(walked):
        result = w.add("Transpose", result, perm=[sorted(walked).index(axis) for axis in walked])
    added = [position for position, axis in enumerate(op.axes) if axis is None]
    return w.add("Unsqueeze", result, w.vector(added)) if added else result


def _flat_places(region: Slice, x: Node, offsets: tuple[Node, ...]) -> Node:
    """Where each element of `region` is in the flattened `x`."""
    places = region.flat_indices(Reshape((1, *x.shape))(x), [reshape(at, (1,)) for at in offsets])
    return reshape(places, (prod(region.shape),))


@rule(SliceUpdate)
def _slice_update(w: Writer, y: Any, x: Node, update: Node, *offsets: Node) -> Value:
    places = _flat_places(y.op.region, x, offsets)
    flat = Scatter(0, "set")(reshape(x, (x.size,)), places, reshape(update, places.shape))
    return reshape(flat, y.shape)


@rule(Gather)
def _gather(w: Writer, y: Any, x: Node, indices: Node) -> Value:
    axis = y.op.axis
    if all(is_same(n, 1) for n in with_extent(indices.shape, axis, 1)):
        return w.add("Gather", x, reshape(indices, (indices.size,)), axis=axis)
    table = broadcast(x, with_extent(y.shape, axis, x.shape[axis]))
    return w.add("GatherElements", table, broadcast(indices, y.shape), axis=axis)


@rule(Scatter)
def _scatter(w: Writer, y: Any, x: Node, indices: Node, updates: Node) -> Value:
    places, reduction = broadcast(indices, updates.shape), _REDUCTIONS[y.op.mode]
    return w.add("ScatterElements", x, places, updates, axis=y.op.axis, reduction=reduction)


def _window_places(op: Windows, lengths: Shape, shape: Shape, device: str) -> Node:
    """Where each element of windows of `shape` is in the flattened axes that they slide along."""
    rank, places = len(op.size), reshape(iota(1, device), ())
    for axis, (length, step, gap) in enumerate(zip(lengths, op.stride, op.dilation, strict=True)):
        within = positions(shape, axis, device) * step + positions(shape, rank + axis, device) * gap
        places = places * length + within
    return places


@rule(Windows)
def _windows(w: Writer, y: Any, x: Node) -> Value:
    lead = x.ndim - len(y.op.size)
    places = _window_places(y.op, x.shape[lead:], y.shape[lead:], x.device)
    return w.add("Gather", reshape(x, (*x.shape[:lead], prod(x.shape[lead:]))), places, axis=lead)


@rule(Fold)
def _fold(w: Writer, y: Any, x: Node) -> Value:
    lengths, rows = y.op.lengths, prod(y.shape[: y.ndim - len(y.op.lengths)])
    places = _window_places(y.op.windows, lengths, x.shape[-2 * len(lengths) :], x.device)
    given = reshape(places, (1, places.size)), reshape(x, (rows, places.size))
    return reshape(Scatter(1, "add")(zeros((rows, prod(lengths)), x), *given), y.shape)
