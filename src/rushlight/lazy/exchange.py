"""Values going between NumPy arrays and nodes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from rushlight.ir.buffer import Buffer
from rushlight.ir.conversion import number_as_array
from rushlight.ir.modes import active_trace
from rushlight.ir.node import Node
from rushlight.ir.ops.identities import Identity
from rushlight.ir.ops.movement import Slice, View
from rushlight.ir.ops.sources import known_number, stored
from rushlight.lazy import claims
from rushlight.lazy.evaluation import evaluate, note_stored, refuse_in_trace
from rushlight.runtime.devices import backend


def upload(array: NDArray[Any], device: str, *, share: bool = False, borrow: bool = False) -> Node:
    """A stored node with a copy of `array`, or if possible with its memory.

    With `share`, nobody may write to `array` again. With `borrow`, its owner may.
    """
    buffer = backend(device).upload(array, share=share or borrow)
    if borrow:
        buffer.mark_volatile()
    return adopt(buffer, device)


def adopt(buffer: Buffer, device: str) -> Node:
    """A stored node for memory that has just come in."""
    note_stored(buffer.layout.nbytes)
    return stored(buffer, device)


def value_of(node: Node) -> Any:
    """The buffer or number of `node`, which nothing overwrites while the caller keeps it."""
    if node.data is None:
        evaluate((node,))
    while True:
        with claims.lock:
            data = node.data
            rival = claims.rival((data,)) if claims.active else None
        if rival is None:
            return data
        claims.wait_for(rival)


def read(node: Node) -> NDArray[Any]:
    """The value of `node` as a read-only array. A view of stored data runs no plan."""
    refuse_in_trace()
    device = backend(node.device)
    base, views = (stored_base(node) if device.is_host else None) or (node, [])
    if isinstance(data := value_of(base), Buffer):
        array = device.download(data)
        if data.claim is not None and data.claim.locked():
            array = array.copy()  # This is a signal handler, above a run that will overwrite it.
    else:
        with np.errstate(over="ignore"):
            array = number_as_array(data, base.dtype)
    for view, starts in reversed(views):
        array = _viewed(array, view, starts)
    if array.flags.writeable:
        array.flags.writeable = False
    return array


def _viewed(array: NDArray[Any], view: Node, starts: list[int]) -> NDArray[Any]:
    """The value of `view`, given that of its input."""
    assert isinstance(view.op, View)
    strides = view.op.strides(array.shape, array.strides)
    if view.size == 0:
        return np.empty(view.shape, array.dtype)
    if strides is None:
        return array.reshape(view.shape)
    if isinstance(view.op, Slice):
        begins = dict(zip(view.op.offset_axes, starts, strict=True))
        array = array[(*[slice(begins.get(axis), None) for axis in range(array.ndim)], ...)]
    return as_strided(array, view.shape, strides, writeable=False)


def read_item(node: Node) -> Any:
    """The only element of `node`, as a Python number."""
    if type(node.data) is not Buffer or active_trace.get() is not None:
        return read(node).item()
    return backend(node.device).item(value_of(node))


def stored_base(node: Node) -> tuple[Node, list[tuple[Node, list[int]]]] | None:
    """The stored node that `node` only rearranges, and the views between, with their starts."""
    views: list[tuple[Node, list[int]]] = []
    # Another thread may store a node and drop its inputs, so those are read first.
    while True:
        inputs = node.inputs
        if node.data is not None:
            return node, views
        if isinstance(node.op, View):
            starts = list(map(known_number, inputs[1:]))
            if None in starts:
                return None
            views.append((node, starts))
        elif not isinstance(node.op, Identity):
            return None
        node = inputs[0]
