"""Asking for work to run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.ir.errors import DTypeError
from rushlight.ir.modes import active_trace, setting, watcher
from rushlight.ir.node import Node, is_pending
from rushlight.lazy.evaluation import evaluate
from rushlight.lazy.exchange import read, read_item, stored_base
from rushlight.tensors.tensor import Tensor


def stored_node(x: Tensor) -> Node:
    """The node that must be stored for `x` to be materialized. A view needs its whole base."""
    if not isinstance(x, Tensor):
        raise DTypeError(f"expected a tensor, not {type(x).__name__}")
    return x._cell.node


def materialize(*tensors: Tensor) -> None:
    """Compute `tensors` now, in one plan, so that they share their common work.

    No program needs this to be right. Inside a trace it does nothing.
    """
    pending = list(filter(is_pending, map(stored_node, tensors)))
    if pending and active_trace.get() is None:
        evaluate(pending)


def is_materialized(x: Tensor) -> bool:
    node = x._cell.node
    # The copy of a part has to be computed, or it would keep the whole alive.
    return node.data is not None or bool(
        (shown := stored_base(node)) and shown[0].size <= node.size
    )


def snapshot(x: Tensor) -> NDArray[Any]:
    """The values of `x` as a read-only array."""
    if not is_materialized(x):
        materialize(x)
    array = read(x._node)
    if not array.flags.c_contiguous and x._full_view().is_c_ordered:
        # Plans choose layouts freely, which code that takes the array's address must not see.
        array = np.ascontiguousarray(array)
        array.flags.writeable = False
    return array


def only_element(x: Tensor) -> Any:
    if (node := x._cell.node).data is None and not is_materialized(x):
        evaluate((node,))
    return read_item(x._node)


@contextmanager
def eager() -> Iterator[None]:
    """Run each operation as it is written, which helps when debugging."""

    def run(node: Node) -> None:
        if active_trace.get() is None:
            evaluate((node,))

    with setting(watcher, run):
        yield
