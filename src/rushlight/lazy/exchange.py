"""Values going between NumPy arrays and nodes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.backends.reference import primitives
from rushlight.ir.node import Buffer, Node
from rushlight.ir.ops.identities import Identity
from rushlight.ir.ops.movement import View
from rushlight.ir.ops.sources import Constant, stored
from rushlight.lazy.backlog import note_stored
from rushlight.lazy.evaluation import evaluate, guard, refuse_in_trace
from rushlight.runtime.devices import backend


def upload(array: NDArray[Any], device: str, *, share: bool = False, borrow: bool = False) -> Node:
    """A stored node with a copy of `array`, or if possible with its memory.

    With `share`, nobody may write to `array` again. With `borrow`, its owner may.
    """
    node = stored(backend(device).upload(array, share=share or borrow), device)
    if borrow:
        node.data.mark_volatile()
    note_stored(node)
    return node


def read(node: Node) -> NDArray[Any]:
    """The value of `node` as a read-only array. A view of stored data runs no plan."""
    refuse_in_trace()
    with guard.lock:
        array = _in_place(node) if node.data is None else None
        if array is None:
            evaluate((node,))
            array = _in_place(node)
    assert array is not None
    return array


def read_item(node: Node) -> Any:
    """The only element of `node`, as a Python number."""
    if not isinstance(node.data, Buffer):
        return read(node).item()
    refuse_in_trace()
    with guard.lock:
        return backend(node.device).item(node.data)


def shows_stored_data(node: Node) -> bool:
    """Whether `node` is stored, or only rearranges what is."""
    return _views_to_data(node) is not None


def _views_to_data(node: Node) -> list[Node] | None:
    """`node` and the views beneath it, down to and including a stored node."""
    chain = [node]
    while node.data is None:
        if not isinstance(node.op, View | Identity):
            return None
        if isinstance(node.op, View) and not all(map(_is_number, node.inputs[1:])):
            return None
        node = node.inputs[0]
        chain.append(node)
    return chain


def _is_number(node: Node) -> bool:
    return isinstance(node.op, Constant) or isinstance(node.data, int)


def _in_place(node: Node) -> NDArray[Any] | None:
    chain = _views_to_data(node)
    if chain is None or (len(chain) > 1 and not backend(node.device).is_host):
        return None
    base = chain.pop()
    if isinstance(base.data, Buffer):
        array = backend(base.device).download(base.data)
    else:
        with np.errstate(over="ignore"):
            array = primitives.number_as_array(base.data, base.dtype)
    for view in reversed(chain):
        if isinstance(view.op, View):
            starts = [primitives.evaluate(start, ()) for start in view.inputs[1:]]
            array = primitives.evaluate(view, (array, *starts))
    if array.flags.writeable:
        array.flags.writeable = False
    return array
