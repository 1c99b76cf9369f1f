"""What a tensor is made of: a cell, and optionally a view of it."""

from __future__ import annotations

from typing import Self

from rushlight.compat.device import Device, device_named
from rushlight.ir.dtypes import DType
from rushlight.ir.errors import GradientError
from rushlight.ir.modes import grad_enabled, setting, watcher
from rushlight.ir.node import Node
from rushlight.ir.ops.identities import copy
from rushlight.ir.shapes import Shape
from rushlight.lazy.evaluation import flush
from rushlight.tensors.cell import Cell
from rushlight.tensors.views import Step, ViewChain


class Handle:
    """The part of `Tensor` that the array functions are built on."""

    __slots__ = ("__weakref__", "_cell", "_retained", "_tracked_view", "_view")

    _cell: Cell
    _view: ViewChain | None
    # The cell's node and this view's, kept so that gradients can name the view.
    _tracked_view: tuple[Node, Node] | None
    # Where a view keeps its `.grad` after `retain_grad`, since its cell has that of its base.
    _retained: Cell | None

    @classmethod
    def _of(cls, node: Node) -> Self:
        """A new tensor, with a cell of its own, whose value is `node`."""
        if node.readers or node.holder:
            node = copy(node)  # Each tensor has a node of its own, which its gradient arrives at.
        handle = object.__new__(cls)
        handle._cell = cell = Cell(node)
        handle._view = None
        if len((backlog := cell.backlog).holders) > backlog.due:
            flush(backlog)
        if (watch := watcher.get()) is not None:
            watch(node)
        return handle

    @classmethod
    def _on(cls, cell: Cell, view: ViewChain | None) -> Self:
        handle = object.__new__(cls)
        handle._cell, handle._view = cell, view
        handle._tracked_view = handle._retained = None
        return handle

    @property
    def _node(self) -> Node:
        """The value at this moment."""
        base = self._cell.node
        view = self._view
        if view is None:
            return base
        if base.history is None:
            return view.read(base)
        if self._tracked_view is None or self._tracked_view[0] is not base:
            with setting(grad_enabled, True):
                self._track(base, view.read(base))
        return self._tracked_view[1]  # type: ignore[index]

    def _track(self, base: Node, node: Node) -> None:
        """Keep `node` for this view. Even one of the whole base has a gradient of its own."""
        if node.holder and self._view is not None and self._view.steps:
            node = copy(node)
        node.holder = node.holder or base.holder
        if self._retained is not None and self._tracked_view is not None:
            self._retained.move_retain(self._tracked_view[1], node)
        self._tracked_view = base, node

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return self._cell.node.shape if self._view is None else self._view.shape

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._cell.node.dtype

    @property
    def device(self) -> Device:
        """Where the elements are kept and computed."""
        return device_named(self._cell.node.device)

    def _full_view(self) -> ViewChain:
        return self._view or ViewChain.whole(self._cell.node.shape)

    def _shows_same_values(self, other: Handle) -> bool:
        """Whether every write to either is the same write to the other."""
        mine, theirs = self._full_view().steps, other._full_view().steps
        if self._cell is other._cell:
            return mine == theirs
        aliases = self._cell.aliases
        if aliases is None or aliases is not other._cell.aliases:
            return False
        return (
            aliases.regions[self._cell].steps + mine == aliases.regions[other._cell].steps + theirs
        )

    def _detached_parts(self, view: ViewChain | None) -> tuple[Cell, ViewChain | None]:
        """An alias that shows `view` of the cell, and the view that keeps its strides."""
        if view is None:
            return self._cell.alias(self._full_view()), None
        return self._cell.alias(view), ViewChain((), view.shape, view.strides)

    def _show(self, source: Handle, step: Step) -> bool:
        """Become `step` of `source`, sharing its cell, unless that needs a copy."""
        view = source._full_view().then(step)
        if view is None:
            return False
        self._cell, self._view = source._cell, view
        self._tracked_view = self._retained = None
        base = source._cell.node
        if base.history is not None:
            if grad_enabled.get():
                self._track(base, step.read(source._node))
            else:
                self._cell, self._view = source._detached_parts(view)
        return True

    def _write(self, value: Node, operand: Node | None = None) -> None:
        """Replace what this handle shows by `value`, which has its shape, dtype and device.

        `operand` is what the user gave, if `value` also depends on the old contents.
        """
        cell = self._cell
        if cell.is_variable and grad_enabled.get() and (operand or value).tracked:
            raise GradientError(
                "a leaf that requires gradients cannot be overwritten with a tracked value",
                hint="Write inside `with rl.no_grad():`, or write to a .copy() of the leaf.",
            )
        cell.write(value if self._view is None else self._view.write(cell.node, value))
        self._bound_pending_work()
        if (watch := watcher.get()) is not None:
            watch(cell.node)

    def _bound_pending_work(self) -> None:
        if len((backlog := self._cell.backlog).holders) > backlog.due:
            flush(backlog)
