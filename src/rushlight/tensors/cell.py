"""Cells: the mutable places that tensors are handles on."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary, ref

from rushlight.ir.buffer import Buffer
from rushlight.ir.errors import user_line
from rushlight.ir.modes import active_trace, grad_enabled, setting, sparing_modes
from rushlight.ir.node import LIVE, History, Node
from rushlight.ir.ops.identities import copy, detach, detached, revalue, variable
from rushlight.ir.passes.autodiff import release
from rushlight.lazy.holders import Holder, current
from rushlight.runtime.interrupts import uninterrupted
from rushlight.tensors.views import ViewChain

if TYPE_CHECKING:
    from rushlight.tensors.tensor import Tensor


class RowCells(NamedTuple):
    """The cells whose gradients make up a sparse one. See `sparse.py`."""

    indices: Cell
    values: Cell


class Cell(Holder):
    """Holds one immutable node; a write puts another in its place.

    A tensor and its views share a cell, and so a gradient history. A detached tensor needs the
    same values with another history, so it gets an *alias*: a cell that follows the same writes.
    """

    __slots__ = ("aliases", "grad", "grad_hooks", "is_variable", "retain", "sparse", "thawed")

    def __init__(self, node: Node) -> None:
        self.aliases: Aliases | None = None
        self.is_variable = False  # A leaf that requires gradients.
        # A replay leaves a bare buffer here, which becomes a tensor only if someone asks for it.
        self.grad: Tensor | Buffer | None = None
        self.sparse: RowCells | None = None
        self.grad_hooks: list[Callable[[Node], Node]] | None = None
        # The hook that fills `grad` if this is no leaf, which follows the cell from write to write.
        self.retain: Callable[[Node], Node] | None = None
        # The nodes that this leaf had before tracking was last turned off and on again.
        self.thawed: tuple[ref[Node], ...] = ()
        # As in `hold`, which would cost every operation one more call. It comes last, since other
        # threads can find the cell from then on.
        self.backlog = backlog = current.backlog
        self.node, node.holder = node, (weak := ref(self))
        if node.data is None:
            backlog.holders.append(weak)

    def leaves(self) -> list[Node]:
        """The nodes at which the gradients of this variable arrive."""
        return [self.node, *filter(None, [weak() for weak in self.thawed])]

    def write(self, node: Node) -> None:
        """Give this cell and its aliases a new value."""
        if self.aliases is None:
            self.replace(self.successor(node))
        else:
            self.aliases.write(self, node)

    def successor(self, node: Node) -> Node:
        """The node that this cell should hold once `node` has been written to it."""
        if self.is_variable:
            return variable(detached(node))
        if self.node.history is LIVE and not grad_enabled.get():
            with setting(grad_enabled, True):
                return revalue(node, self.node)
        return copy(node) if node.readers or node.holder else node

    def replace(self, node: Node) -> None:
        """Hold `node` instead, and leave the aliases alone."""
        old = self.node
        if old is node:
            return
        if (trace := active_trace.get()) is not None:
            trace.before_write(self)
        elif self.is_variable and old.history is LIVE:
            ended = History(f"the write at {user_line()}")
            for leaf in self.leaves() if self.thawed else (old,):
                release(leaf, ended)
        if self.retain is not None:
            self.move_retain(old, node)
        old.is_overwritten = True
        self.hold(node)

    def move_retain(self, old: Node, new: Node) -> None:
        """Have `grad` filled with the gradient of `new`, and no longer with that of `old`."""
        if self.retain is not None and new.history is LIVE:
            if old.hooks and self.retain in old.hooks:
                old.hooks.remove(self.retain)
            new.hooks = [self.retain]

    def alias(self, view: ViewChain) -> Cell:
        """A new cell without history that shows `view` of this one."""
        if (trace := active_trace.get()) is not None:
            trace.before_change(self)
        if self.aliases is None:
            self.aliases = Aliases(self)
        with setting(grad_enabled, False):
            cell = Cell(detach(view.read(self.node)))
        cell.aliases = self.aliases
        steps = self.aliases.regions[self].steps + view.steps
        self.aliases.regions[cell] = ViewChain(steps, view.shape, view.strides)
        return cell

    def join(self, alias: Cell) -> None:
        """Follow the writes that `alias` follows. This cell has its values, and no aliases."""
        assert self.aliases is None and alias.aliases is not None
        self.aliases = alias.aliases
        self.aliases.regions[self] = self.aliases.regions[alias]

    def set_variable(self, flag: bool) -> None:
        """Start a gradient history here, or drop the one that there is."""
        if (trace := active_trace.get()) is not None:
            trace.before_change(self)
        if self.is_variable:
            self.thawed = tuple([ref(x) for x in self.leaves() if x.history is LIVE])
        self.is_variable = flag
        self.hold(variable(self.node) if flag else detach(self.node))


class Aliases:
    """Cells that show regions of the same values."""

    __slots__ = ("regions", "whole")

    def __init__(self, first: Cell) -> None:
        self.whole = Cell(detach(first.node))
        self.regions: WeakKeyDictionary[Cell, ViewChain] = WeakKeyDictionary()
        self.regions[first] = ViewChain.whole(first.node.shape)

    @sparing_modes
    def write(self, target: Cell, node: Node) -> None:
        changes = {target: target.successor(node)}
        with setting(grad_enabled, False):
            whole = self.regions[target].write(self.whole.node, changes[target])
            changes[self.whole] = whole = detach(whole)
            for cell, region in list(self.regions.items()):
                if cell is not target:
                    changes[cell] = cell.successor(region.read(whole))
        if (trace := active_trace.get()) is not None:
            # A trace that refuses one of these writes must do so before any is made.
            trace.before_change(target)
            for cell in changes:
                trace.before_write(cell)

        def commit() -> None:
            for cell, successor in changes.items():
                cell.replace(successor)

        uninterrupted(commit)
        if len(self.regions) == 1:
            target.aliases = None
