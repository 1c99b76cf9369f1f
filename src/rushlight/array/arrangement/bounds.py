"""Checking that integer indices are in range, at the line that uses them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.ir.dtypes import INTEGER_RANGES, int64
from rushlight.ir.errors import DeviceError, IndexingError
from rushlight.ir.modes import active_trace
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.identities import Identity, InRange, detached
from rushlight.ir.ops.indexing import CheckRange, Gather, Words
from rushlight.ir.ops.movement import View
from rushlight.ir.ops.sources import Iota
from rushlight.lazy.exchange import read, upload
from rushlight.tensors.operands import wrap
from rushlight.tensors.tensor import Tensor


def check_indices(indices: Tensor, low: int, high: int, subject: Words) -> Tensor:
    """`indices` as int64, or an `IndexError` that names `subject` unless all are in `[low, high)`.

    With `low >= 0` the result carries its range, so indexing with it checks nothing again. Inside
    a trace the check is recorded, and made each time the trace runs.
    """
    return wrap(checked(index_node("indexing", indices, indices.device), low, high, subject))


def host_indices(operation: str, indices: Any) -> NDArray[Any]:
    """A number, list or array of integers or booleans as an array."""
    array = np.asarray(indices)
    if array.size == 0 and not isinstance(indices, np.ndarray):
        return array.astype(np.int64)
    if array.dtype.kind not in "iub":
        raise IndexingError(
            f"{operation} takes integer or boolean indices",
            got={"a": type(indices).__name__, "of dtype": array.dtype},
        )
    return array


def index_node(operation: str, indices: Any, device: str) -> Node:
    """An argument that should hold integer indices for a tensor on `device`."""
    if isinstance(indices, Tensor):
        node = detached(indices._node)
        if node.device != device:
            raise DeviceError(
                f"{operation} needs the indices on their tensor's device",
                got={"indices": node.device, "tensor": device},
                hint=f"Move them with .to({device!r}).",
            )
    else:
        node = upload(host_indices(operation, indices), device)
    if not node.dtype.is_integer:
        raise IndexingError(
            f"{operation} needs integer indices, not {node.dtype}", hint="Use astype(rl.int64)."
        )
    return node


def checked(indices: Node, low: int, high: int, subject: Words) -> Node:
    """`check_indices` on a node of integers."""
    least, most = known_range(indices)
    if indices.size == 0 or (low <= least and most < high):
        return pw.cast(indices, int64)
    check = CheckRange(low, high, subject)
    if active_trace.get() is None:
        check.compute(read(indices))
    else:
        indices = check(indices)
    indices = pw.cast(indices, int64)
    return InRange(high)(indices) if low >= 0 else indices


def checked_along(indices: Node, axis: int, length: int) -> Node:
    """Indices into an axis of `length`, where a negative one counts from the end."""
    return checked(indices, -length, length, ("axis", axis, "of length", length))


def from_front(indices: Node, length: int) -> Node:
    """Checked indices with the negative ones counted from the front."""
    if known_range(indices)[0] >= 0:
        return indices
    return pw.where(pw.less(indices, 0), indices + length, indices)


def known_range(indices: Node) -> tuple[int, int]:
    """The least and the greatest value that integers can have, from how they were made."""
    dtypes = [indices.dtype]
    node, trace = indices, active_trace.get()
    while (inputs := node.inputs) and not isinstance(node.op, InRange):
        if trace and trace.may_differ(node):
            break
        if not isinstance(node.op, View | Identity | Gather | pw.Cast):
            break
        if not inputs[0].dtype.is_integer:
            break
        node = inputs[0]
        dtypes.append(node.dtype)
    if isinstance(node.op, InRange | Iota) and not (trace and trace.may_differ(node)):
        least, most = 0, (node.op.limit if isinstance(node.op, InRange) else node.op.length) - 1
    else:
        least, most = INTEGER_RANGES[node.dtype]
    for dtype in reversed(dtypes):
        low, high = INTEGER_RANGES[dtype]
        if least < low or most > high:  # A cast that may wrap around.
            least, most = low, high
    return least, most
