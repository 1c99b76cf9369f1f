"""Operators that pick or place elements by index."""

from __future__ import annotations

from math import prod
from typing import Any, Literal, TypeAlias

from rushlight.array import api as rl
from rushlight.array.arrangement.bounds import checked, from_front
from rushlight.ir.errors import ShapeError
from rushlight.ir.modes import active_trace
from rushlight.ir.node import Node
from rushlight.ir.ops.identities import InRange
from rushlight.ir.ops.movement import Concat, View, reshape, zeros
from rushlight.ir.ops.pointwise import cast
from rushlight.ir.ops.sources import known_number
from rushlight.ir.shapes import normalize_axis
from rushlight.onnx.registry import operator
from rushlight.onnx.values import Array, Known, as_number, as_tensor
from rushlight.tensors.operands import wrap
from rushlight.tensors.tensor import Tensor

Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min"]
_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}


@operator("Gather")
def gather(x: Tensor, indices: Array, *, axis: int = 0) -> Tensor:
    if isinstance(indices, Known) and not indices.shape:
        # A view, which needs neither a kernel nor a check at run time.
        return x[(*[slice(None)] * normalize_axis("Gather", axis, x.ndim), indices.tolist(), ...)]
    return rl.take(x, as_tensor(indices, x.device), axis=axis)


@operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    reached = [slice(length) for length in indices.shape]
    reached[axis] = slice(None)
    return rl.take_along_axis(x[tuple(reached)], indices, axis=axis)


def _from_front(coordinate: Node, length: int) -> Node:
    source = coordinate
    while isinstance(source.op, View) and source.inputs:
        source = source.inputs[0]
    if (number := known_number(source)) is not None and 0 <= number < length:
        return cast(coordinate, rl.int64)
    return from_front(checked(coordinate, -length, length, ("an axis of length", length)), length)


def _flat_positions(indices: Tensor, lengths: tuple[int, ...]) -> Tensor:
    """`(..., k) -> (...)`: coordinates in `k` axes of `lengths`, as positions in their product."""
    if len(lengths) != indices.shape[-1]:
        raise ShapeError(
            f"indices of shape {indices.shape} have too many coordinates for {lengths}"
        )
    node, trace = indices._node, active_trace.get()
    is_recorded = trace is not None and node.serial > trace.start
    # Exporters join ranges to index a slice. Apart, those need neither joining nor checking.
    joined = node.inputs if node.op is Concat(node.ndim - 1) and is_recorded else ()
    if len(joined) != len(lengths) or any(x.shape[-1] != 1 for x in joined):
        joined = tuple(indices[..., axis, None]._node for axis in range(len(lengths)))
    positions = zeros((*node.shape[:-1], 1), node, rl.int64)
    for coordinate, length in zip(joined, lengths, strict=True):
        positions = positions * length + _from_front(coordinate, length)
    return wrap(InRange(prod(lengths))(reshape(positions, node.shape[:-1])))


@operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    end = batch_dims + indices.shape[-1]
    batches, lengths, rest = prod(x.shape[:batch_dims]), x.shape[batch_dims:end], x.shape[end:]
    positions = _flat_positions(indices, lengths)
    table = x.reshape((batches, prod(lengths), prod(rest)))
    rows = positions.reshape((batches, prod(positions.shape[batch_dims:]), 1))
    return rl.take_along_axis(table, rows, axis=1).reshape((*positions.shape, *rest))


@operator("Scatter")
@operator("ScatterElements")
def scatter_elements(
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    axis: int = 0,
    reduction: Reduction = "none",
) -> Tensor:
    if reduction == "none":
        return rl.scatter(x, axis, indices, updates)
    return rl.scatter_reduce(x, axis, indices, updates, _REDUCTIONS[reduction])


@operator("ScatterND")
def scatter_nd(
    x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none"
) -> Tensor:
    lengths, width = x.shape[: indices.shape[-1]], prod(x.shape[indices.shape[-1] :])
    positions = _flat_positions(indices, lengths)
    rows = rl.broadcast_to(positions.reshape((positions.size, 1)), (positions.size, width))
    table = x.reshape((prod(lengths), width))
    table = scatter_elements(table, rows, updates.reshape(rows.shape), reduction=reduction)
    return table.reshape(x.shape)


@operator("NonZero", eager=True)
def nonzero(x: Tensor) -> Tensor:
    return rl.argwhere(x).mT


@operator("Compress", eager=True)
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return rl.take(x, rl.nonzero(condition)[0], axis=axis)


@operator("TopK")
def top_k(
    x: Tensor, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    """Sorted results also serve where any order would do."""
    values, indices = rl.topk(x, as_number(k), axis, bool(largest))
    return values, indices
