"""Reading and setting the gradient that a cell holds, which a trace has to hear of."""

from __future__ import annotations

from rushlight.ir.buffer import Buffer
from rushlight.ir.modes import active_trace
from rushlight.ir.ops.sources import stored
from rushlight.tensors.cell import Cell
from rushlight.tensors.operands import wrap
from rushlight.tensors.tensor import Tensor


def cell_grad(cell: Cell) -> Tensor | None:
    if (trace := active_trace.get()) is not None:
        trace.before_grad(cell, writing=False)
    return grad_tensor(cell)


def grad_tensor(cell: Cell) -> Tensor | None:
    """The gradient that `cell` has, without telling the trace."""
    grad = cell.grad
    if isinstance(grad, Buffer):
        grad = cell.grad = wrap(node := stored(grad, cell.node.device))
        node.serial = 0  # The value is older than any trace that is running.
    return grad


def set_cell_grad(cell: Cell, value: Tensor | None) -> None:
    if (trace := active_trace.get()) is not None:
        trace.before_grad(cell, writing=True)
    cell.grad = value
