"""Writing to many tensors as one, as optimizers and running statistics do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rushlight.ir.dtypes import Number, float64
from rushlight.ir.modes import active_trace, grad_enabled, setting, sparing_modes
from rushlight.ir.node import Node
from rushlight.ir.ops.sources import scalar
from rushlight.lazy import provisional
from rushlight.lazy.evaluation import deferred, evaluate
from rushlight.runtime.garbage import uncollected
from rushlight.runtime.interrupts import uninterrupted
from rushlight.tensors.laziness import stored_node
from rushlight.tensors.operands import wrap
from rushlight.tensors.tensor import Tensor

__all__ = ["Update", "all_at_once", "deferred", "live_number", "uncollected"]

all_at_once = uninterrupted


class Update:
    """New values for tensors, each with its target's shape, dtype and device, and no history.

    Ctrl-C cannot come between two of the writes.
    """

    def __init__(self, targets: Sequence[Tensor] = (), values: Sequence[Tensor] = ()) -> None:
        self._targets = [*targets]
        self._values = [value._node for value in values]

    def add(self, targets: Sequence[Tensor], function: Any, *args: Any) -> None:
        """Add the results of a `recorded_once` function, which need never be tensors."""
        self._targets += targets
        self._values += function.nodes(*args)

    @sparing_modes
    def write(self, *, with_step: bool = False) -> None:
        """Make the writes.

        `with_step` is for values that are computed from the old ones. The optimizer's next `finish`
        computes them, and if their batch does not fit in memory they are taken back.
        """
        pairs, self._values = list(zip(self._targets, self._values, strict=True)), []
        before = {x._cell: x._cell.node for x in self._targets} if with_step else {}

        def write() -> None:
            for target, node in pairs:
                target._write(node)

        with setting(grad_enabled, False), deferred():
            uninterrupted(write)
        for cell, old in before.items():
            provisional.note_write(cell, old)

    def finish(self) -> None:
        """End a training step: write, and compute all that the step has written, in one plan."""
        self.write(with_step=True)
        if active_trace.get() is None:
            evaluate([*map(stored_node, self._targets), *provisional.unfinished()])


def live_number(getter: Callable[[], Number], device: str) -> Tensor:
    """`getter()` as a 0-d float64 tensor. Each replay of a compiled function asks for it again."""
    trace = active_trace.get()
    node: Node = (
        scalar(getter(), float64, device)
        if trace is None
        else trace.number(getter, float64, device)
    )
    return wrap(node)
