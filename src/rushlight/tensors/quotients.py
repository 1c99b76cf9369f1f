"""Recognising a mean that was written by hand, such as `(losses * mask).sum() / mask.sum()`.

What gives it away is the divisor, a *count*: a sum over all the items of a batch, which carries no
gradient. Counts add up over batches, so a training loop can join such means exactly.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager

from rushlight.ir.modes import setting, watcher
from rushlight.ir.node import Node, now
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.identities import Copy, Identity
from rushlight.ir.ops.indexing import Gather
from rushlight.ir.ops.movement import Broadcast, Permute, Reshape, Slice, reshape
from rushlight.ir.ops.reductions import Reduction, Sum
from rushlight.ir.ops.sources import known_number
from rushlight.tensors.operands import wrap
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.views import Selection

# What is added to a count only to keep it from zero is no larger than this.
_EPSILON = 1e-3
_LINEAR = (pw.add, pw.subtract, pw.negative, pw.multiply, pw.divide)


class Quotients:
    """Watches what is computed from the `columns` of a batch.

    Nodes are read as they are made, since computing one drops its inputs. They go by their serial
    numbers, so that none is kept alive but the few between a mean and the loss.
    """

    def __init__(self, columns: Iterable[Tensor]) -> None:
        self._start = now()
        # The axis along which a node has all the items, or `None`.
        self._axes: dict[int, int | None] = {}
        # For a tensor that a column is a part of: the axis of the items, and how many there are.
        self._bases: dict[int, tuple[int | None, int]] = {}
        self._counts: dict[int, Node] = {}
        # The means and the sums and multiples of them, oldest first, each with its inputs.
        self._terms: dict[Node, tuple[Node, ...]] = {}
        for column in columns:
            steps, serial = column._view.steps if column._view else (), column._cell.node.serial
            if column.ndim and not steps:
                self._axes[serial] = 0
            elif column.ndim and isinstance(steps[0], Selection):
                self._bases[serial] = steps[0].axes[0], column.shape[0]

    def watching(self) -> AbstractContextManager[None]:
        outer = watcher.get()

        def see(node: Node) -> None:
            self._visit(node)
            if outer is not None:
                outer(node)

        return setting(watcher, see)

    def replaced(self, loss: Tensor, change: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """`loss` with `change(mean, count)` in place of each such mean among its terms."""
        if loss._node not in self._terms:
            return loss
        wanted = {loss._node}
        for node in reversed(self._terms):
            if node in wanted and not self._is_mean(node):
                wanted.update(self._terms[node])
        new: dict[Node, Node] = {}
        for node in [x for x in self._terms if x in wanted]:
            inputs = self._terms[node]
            if self._is_mean(node):
                total, divisor = inputs
                count = reshape(self._counts[divisor.serial], ())
                # A mean of nothing is NaN, but as a part of a larger mean it must add nothing.
                mean = total / pw.where(pw.equal(count, 0), 1, divisor)
                new[node] = change(wrap(mean), wrap(count))._node
            else:
                new[node] = node.op(*[new.get(x, x) for x in inputs])
        return wrap(new[loss._node])

    def _is_mean(self, node: Node) -> bool:
        return node.op is pw.divide and self._terms[node][1].serial in self._counts

    def _visit(self, newest: Node) -> None:
        axes, stack = self._axes, [newest]
        while stack:
            node, depth = stack[-1], len(stack)
            stack += [x for x in node.inputs if x.serial > self._start and x.serial not in axes]
            if len(stack) == depth and stack.pop().serial not in axes:
                axes[node.serial] = None if node.tracked else self._axis_of(node)
                if node.inputs and node.size == 1:
                    self._note_number(node)

    def _axis_of(self, node: Node) -> int | None:
        op = node.op
        if isinstance(op, Slice) and node.inputs:
            source = node.inputs[0]
            axis = self._axes.get(source.serial)
            whole = (None, 0) if axis is None else (axis, source.shape[axis])
            axis, length = self._bases.get(source.serial, whole)
            kept = op.axes.index(axis) if axis is not None and axis in op.axes else None
            return kept if kept is not None and node.shape[kept] == length else None
        for position, source in enumerate(node.inputs):
            if (axis := self._axes.get(source.serial)) is None:
                continue
            if isinstance(op, pw.Elementwise | Broadcast | Identity):
                return axis + node.ndim - source.ndim
            if isinstance(op, Permute):
                return op.order.index(axis)
            if isinstance(op, Reshape) and node.ndim and (axis == 0 or node.ndim == 1):
                return 0
            if isinstance(op, Reduction) and axis not in op.axes:
                return axis
            if isinstance(op, Gather) and (position == 1 or op.axis != axis):
                return axis
        return None

    def _note_number(self, node: Node) -> None:
        op, inputs = node.op, node.inputs
        if not node.tracked and (count := self._count_behind(node)) is not None:
            self._counts[node.serial] = count
        elif not node.shape:
            is_mean = op is pw.divide and inputs[1].serial in self._counts
            scaled = inputs[:1] if op is pw.divide else inputs
            is_linear = op in _LINEAR or isinstance(op, pw.Cast | Copy)
            if is_mean or (is_linear and any(x in self._terms for x in scaled)):
                self._terms[node] = inputs

    def _count_behind(self, node: Node) -> Node | None:
        """The count that `node` is, apart from a constant factor and a guard against zero."""
        op, inputs = node.op, node.inputs
        if isinstance(op, Sum) and self._axes.get(inputs[0].serial) in op.axes:
            return node
        if isinstance(op, Reshape | pw.Cast | Identity):
            return self._counts.get(inputs[0].serial)
        if op is pw.where or op in (pw.add, pw.maximum, pw.multiply, pw.divide):
            first, second = inputs[-2:]
            if op is not pw.divide and second.serial in self._counts:
                first, second = second, first
            limit = _EPSILON if op is pw.add else 1
            if (number := known_number(second)) is not None and (
                op in (pw.multiply, pw.divide) or 0 <= number <= limit
            ):
                return self._counts.get(first.serial)
        return None
