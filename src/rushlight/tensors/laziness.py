"""Asking for work to run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numpy.typing import NDArray

from rushlight.ir.errors import DTypeError
from rushlight.ir.modes import active_trace, setting, watcher
from rushlight.ir.node import Node, is_pending
from rushlight.lazy.backlog import note_stored
from rushlight.lazy.evaluation import evaluate
from rushlight.lazy.exchange import read, read_item, shows_stored_data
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
        for node in pending:
            note_stored(node)


def is_materialized(x: Tensor) -> bool:
    return shows_stored_data(x._cell.node)


def snapshot(x: Tensor) -> NDArray[Any]:
    """The values of `x` as a read-only array."""
    if not is_materialized(x):
        materialize(x)
    return read(x._node)


def only_element(x: Tensor) -> Any:
    if x._cell.node.data is None and not is_materialized(x):
        materialize(x)
    return read_item(x._node)


@contextmanager
def eager() -> Iterator[None]:
    """Run each operation as it is written, which helps when debugging."""

    def run(node: Node) -> None:
        if active_trace.get() is None:
            evaluate((node,))

    with setting(watcher, run):
        yield
