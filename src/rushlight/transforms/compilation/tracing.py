"""Running a function while noting all that it does, so that it can be undone or let stand.

The function gets the caller's own tensors. Nothing is evaluated, so they lose no value.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

from rushlight.ir.dtypes import DType, Number, uint64
from rushlight.ir.errors import TraceError, user_line
from rushlight.ir.node import LIVE, History, Node, ancestors
from rushlight.ir.ops.movement import View
from rushlight.ir.ops.sources import scalar
from rushlight.ir.passes.autodiff import release
from rushlight.ir.tracer import Trace
from rushlight.lazy.holders import holder_of
from rushlight.tensors.cell import Aliases, Cell
from rushlight.tensors.grads import grad_tensor
from rushlight.tensors.tensor import Tensor
from rushlight.transforms.compilation.guards.observer import Observer
from rushlight.transforms.inspection.origins import Origin


class NotReplayable(Exception):  # noqa: N818
    """The trace is right for the call that made it, but not for another. The text says why."""


class Before(NamedTuple):
    """A cell as the trace found it."""

    node: Node
    is_variable: bool
    aliases: Aliases | None


@dataclass
class Draws:
    """All the counters that a trace takes from one generator, which start at `first`."""

    generator: Any
    key: Node
    first: Node
    count: int = 0


class Recorder(Trace):
    """Nodes no newer than `start` are the inputs, and so are the cells that hold them."""

    def __init__(self, observer: Observer) -> None:
        super().__init__("compile")
        self.observer = observer
        # Each node that became a tensor's value, and where every new node was made.
        self.seen: dict[Node, None] = {}
        self.origins: dict[Node, Origin] = {}
        self.before: dict[Cell, Before] = {}
        # The cells that the function wrote, and the last write to each.
        self.written: dict[Cell, History] = {}
        self.used_directly: set[Cell] = set()
        self._overwritten_leaves: dict[Node, History] = {}
        self.grads_before: dict[Cell, Tensor | None] = {}
        self.grads_read: list[Cell] = []  # Before they were assigned.
        self.differentiated: set[Node] = set()
        self.numbers: dict[Node, Callable[[], Number]] = {}
        self.draws: dict[int, Draws] = {}
        # Why the trace, although right, says nothing about another call.
        self.obstacle: str | None = None

    def see(self, node: Node) -> None:
        self.seen[node] = None

    def is_older(self, cell: Cell) -> bool:
        return cell in self.before or cell.node.serial <= self.start

    def _remember(self, cell: Cell) -> None:
        if cell not in self.before and cell.node.serial <= self.start:
            self.before[cell] = Before(cell.node, cell.is_variable, cell.aliases)

    def before_change(self, cell: Cell) -> None:
        self._remember(cell)
        self.used_directly.add(cell)

    def before_write(self, cell: Cell) -> None:
        self._remember(cell)
        ended = History(f"the write at {user_line()}")
        if cell in self.before:
            self.written[cell] = ended
        if cell.is_variable and cell.node.history is LIVE:
            # For now the history ends only within the trace.
            self._overwritten_leaves[cell.node] = ended
            release(cell.node, ended, newer_than=self.start)

    def __contains__(self, node: Any) -> bool:
        """Whether `node` may be one that the trace has written to a tensor from outside."""
        return node.serial > self.start and node.holder is not None and node.holder() in self.before

    def before_grad(self, cell: Cell, *, writing: bool) -> None:
        if cell not in self.grads_before and self.is_older(cell):
            self.grads_before[cell] = grad_tensor(cell)
            if not writing:
                self.grads_read.append(cell)

    def before_reverse(self, outputs: Collection[Node], targets: Collection[Node]) -> None:
        oldest = min((target.serial for target in targets), default=0)
        for node in ancestors(outputs, lambda node: node.tracked and node.serial >= oldest):
            cell = holder_of(node)
            if cell is not None and cell.grad_hooks:
                self.observer.watch(tuple(cell.grad_hooks))
            if node.serial > self.start or node.op.starts_history:
                continue
            is_last = node in targets and node.serial == oldest
            if not is_last and (cell is not None or not isinstance(node.op, View)):
                self.obstacle = "it differentiates through a history that began outside it"

    def before_last_reverse(self, visited: Collection[Node]) -> None:
        self.differentiated.update(visited)

    def before_seed(self) -> None:
        raise TraceError(
            f"{user_line()} makes or seeds a random generator inside compile",
            hint="Do that outside. Each replay draws new numbers from the same generator.",
        )

    def guard(self, getter: Callable[[], object]) -> None:
        owner = getattr(getter, "__self__", None)
        label = "a guarded value" if owner is None else f"the setup of {type(owner).__name__}"
        self.observer.guard(label, getter)

    def may_differ(self, node: Node) -> bool:
        return node.serial <= self.start

    def forbid_replay(self, reason: str) -> None:
        self.obstacle = reason

    def watch(self, obj: object, except_for: Collection[str] = ()) -> None:
        self.observer.watch(obj, except_for)

    def number(self, getter: Callable[[], Number], dtype: DType, device: str) -> Node:
        node = scalar(getter(), dtype, device)
        self.numbers[node] = getter
        return node

    def reserve_random(self, generator: Any, count: int, device: str) -> tuple[Node, Node]:
        draws = self.draws.get(id(generator))
        if draws is None:
            key, first = scalar(0, uint64, device), scalar(0, uint64, device)
            draws = self.draws[id(generator)] = Draws(generator, key, first)
        first = draws.first + draws.count
        draws.count += count
        return draws.key, first

    def reserve_draws(self) -> None:
        """Take the counters, now that it is known how many are needed."""
        for draws in self.draws.values():
            draws.key.data, draws.first.data = draws.generator._advance(draws.count)

    def interference(self) -> str | None:
        """A write that the trace was not told of, and so would take for a constant of its own."""
        for cell, label in self.observer.cells.items():
            if not self.is_older(cell) and cell not in self.observer.watched_cells:
                return f"another thread wrote to {label}"
        return None

    def targets(self) -> list[Cell]:
        """The cells to write in a replay. Their aliases follow by themselves."""
        groups = [before.aliases for before in self.before.values() if before.aliases is not None]
        hidden = {group.whole for group in groups}
        return [
            cell
            for cell in self.written
            if cell not in hidden
            and (self.before[cell].aliases is None or cell in self.used_directly)
        ]

    def undo(self) -> None:
        """Give every tensor its value, tracking and gradient from before the trace."""
        for cell, (node, is_variable, aliases) in self.before.items():
            if cell.node is not node:
                cell.hold(node)
            node.is_overwritten, cell.is_variable, cell.aliases = False, is_variable, aliases
        for cell, grad in self.grads_before.items():
            cell.grad = grad

    def let_stand(self) -> list[Node]:
        """Make the writes final, and give the values written."""
        for leaf, ended in self._overwritten_leaves.items():
            release(leaf, ended)
        return [cell.node for cell in self.written]
