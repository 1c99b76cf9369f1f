"""From a finished trace to a graph, and a description of what it reads and writes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from rushlight.array.arrangement.bounds import known_range
from rushlight.ir.dtypes import INTEGER_RANGES, Number
from rushlight.ir.graph import Graph
from rushlight.ir.node import LIVE, Node, ancestors
from rushlight.ir.ops.control.calls import Call
from rushlight.ir.ops.identities import detached
from rushlight.ir.ops.movement import View
from rushlight.ir.ops.sources import ARGUMENT, DATA, Source, stored
from rushlight.ir.outline import cut
from rushlight.tensors.cell import Cell
from rushlight.tensors.tensor import Tensor
from rushlight.transforms.checks import checks_behind
from rushlight.transforms.compilation.arguments import Arguments, Given
from rushlight.transforms.compilation.guards.checks import PLAIN, GuardSet
from rushlight.transforms.compilation.residuals import with_residuals
from rushlight.transforms.compilation.tracing import Recorder, holder_of
from rushlight.transforms.inspection.lines import source_lines, spread
from rushlight.transforms.trees import Structure, flatten

# All that a trace can learn about a cell.
traits = attrgetter(
    "is_variable", "node.history", "node.shape", "node.dtype", "node.device", "grad_hooks"
)


class NotReplayable(Exception):  # noqa: N818
    """The trace is right for the call that made it, but not for another. The text says why."""


@dataclass
class Recording:
    """A *place* is a position among a call's cells: those of its arguments, then `captured`, then
    those of the gradients that it finds.

    The graph's arguments are the cells at `inputs`, the views among the call's arguments, `fixed`,
    `numbers`, and a key and counter for each of `draws`. Its outputs are the new values of the
    first `write_count` inputs, the gradients of `grads_set`, the results, and then whatever else
    has to be computed.
    """

    call: Call
    guards: GuardSet
    captured: dict[Cell, int]
    labels: list[str]
    traits: list[Any]
    # Which cells of the arguments and gradients are captured too, or are the same as another.
    sharing: list[int]
    # The places whose gradient was read, and whether there was one.
    grads_found: list[tuple[int, bool]]
    # Inputs whose known range let the trace skip a check.
    ranges: list[tuple[int, int, int]]

    inputs: list[int]
    fixed: list[Node]
    numbers: list[Callable[[], Number]]
    draws: list[tuple[Any, int]]

    write_count: int
    grads_set: list[int]
    grads_cleared: list[int]
    flags: list[tuple[int, bool]]
    # The result's nesting, and its leaves with `None` for each tensor.
    structure: Structure
    leaves: list[Any]
    may_raise: bool
    # Objects that guards know only by their ids.
    pinned: list[Any]


def sharing(cells: Sequence[Cell], captured: dict[Cell, int]) -> list[int]:
    first: dict[Cell, int] = {}
    return [captured.get(x, first.setdefault(x, ~i)) for i, x in enumerate(cells)]


def overlaps(
    written: Sequence[Cell], passed: Sequence[Cell], views: Sequence[Tensor], cells: Sequence[Cell]
) -> bool:
    """Whether written values also come in by a second way, which may differ at the next call:
    as one of `views`, or as an alias where either of the two was `passed` in."""
    bases = {x._cell for x in views}
    if not bases.isdisjoint(written):
        return True
    for cell in (*passed, *bases):
        if cell.aliases is not None:
            members = {*cells, *bases}.intersection(cell.aliases.regions)
            if len(members) > 1 and not members.isdisjoint(written):
                return True
    return False


def record(
    name: str, trace: Recorder, arguments: Arguments, given: Given, result: Any
) -> tuple[Recording, list[Number]]:
    """The recording, and the numbers for its first run. The trace must not be undone yet."""
    if given.was_changed():
        raise NotReplayable("it changes a list or dict among its arguments")
    guards = trace.observer.guards()
    if (broken := guards.broken()) is not None:
        raise NotReplayable(f"it changes {broken.label}")
    if obstacle := trace.obstacle or trace.observer.obstacle() or trace.interference():
        raise NotReplayable(obstacle)

    leaves, structure = flatten(result)
    for leaf in leaves:
        _require_returnable(trace, leaf)
    written = trace.targets()
    changed = {
        cell: grad
        for cell, before in trace.grads_before.items()
        if (grad := cell.grad) is not before or cell not in trace.grads_read
    }
    new_grads = {cell: grad for cell, grad in changed.items() if isinstance(grad, Tensor)}
    outputs = [detached(cell.node) if cell.is_variable else cell.node for cell in written]
    outputs += [x._node for x in (*new_grads.values(), *leaves) if isinstance(x, Tensor)]
    checks = checks_behind([*trace.lines, *outputs], trace.start)
    needed = set(ancestors(outputs, lambda node: node.serial > trace.start))
    outputs += [detached(check) for check in checks if check not in needed]

    numbers = [*trace.numbers, *(x for d in trace.draws.values() for x in (d.key, d.first))]
    graph, read, fixed = _graph(trace, outputs, written, given.view_nodes, numbers)
    found = [trace.grads_before[cell] for cell in trace.grads_read]
    if any(grad is not None and grad._view is not None and grad._view.steps for grad in found):
        raise NotReplayable("a .grad that it reads is a view")
    grad_cells = [grad._cell for grad in found if grad is not None]
    dynamic = {*arguments.cells, *grad_cells}
    touched = (*read, *trace.grads_before, *_switched(trace))
    captured = list(
        dict.fromkeys([*trace.observer.cells, *(x for x in touched if x not in dynamic)])
    )
    cells = [*arguments.cells, *captured, *grad_cells]
    place = {cell: position for position, cell in reversed(list(enumerate(cells)))}
    if overlaps(written, list(dynamic), arguments.views, cells):
        raise NotReplayable("it writes to values that one of its arguments is a view of")

    is_differentiable = any(y.history is LIVE for y in graph.outputs)
    if is_differentiable and not new_grads:
        graph = with_residuals(graph)
    positions = {cell: place[cell] for cell in captured}
    recording = Recording(
        call=Call(graph, name, reuses_results=is_differentiable and not new_grads),
        guards=guards,
        captured=positions,
        labels=[trace.observer.cells.get(cell, "a tensor that it uses") for cell in cells],
        traits=[_traits_before(trace, cell) for cell in cells],
        sharing=sharing([*arguments.cells, *grad_cells], positions),
        grads_found=[(place[x], trace.grads_before[x] is not None) for x in trace.grads_read],
        ranges=_ranges([*(_node_before(trace, cell) for cell in read), *given.view_nodes]),
        inputs=[place[cell] for cell in read],
        fixed=fixed,
        numbers=list(trace.numbers.values()),
        draws=[(draws.generator, draws.count) for draws in trace.draws.values()],
        write_count=len(written),
        grads_set=[place[cell] for cell in new_grads],
        grads_cleared=[place[cell] for cell, grad in changed.items() if grad is None],
        flags=[(place[cell], cell.is_variable) for cell in _switched(trace)],
        structure=structure,
        leaves=[None if isinstance(leaf, Tensor) else leaf for leaf in leaves],
        may_raise=bool(checks),
        pinned=list(trace.observer.objects.values()),
    )
    return recording, [node.data for node in numbers]


def _require_returnable(trace: Recorder, leaf: Any) -> None:
    if isinstance(leaf, Tensor):
        cell = leaf._cell
        if not trace.is_older(cell) and (cell.is_variable or cell.grad is not None):
            raise NotReplayable("it returns a new tensor that collects gradients")
    elif not isinstance(leaf, PLAIN) and id(leaf) not in trace.observer.objects:
        raise NotReplayable(f"it returns a new {type(leaf).__name__}")


def _node_before(trace: Recorder, cell: Cell) -> Node:
    return trace.before[cell].node if cell in trace.before else cell.node


def _traits_before(trace: Recorder, cell: Cell) -> tuple[Any, ...]:
    node = _node_before(trace, cell)
    is_variable = trace.before[cell].is_variable if cell in trace.before else cell.is_variable
    hooks = None if cell.grad_hooks is None else list(cell.grad_hooks)
    return is_variable, node.history, node.shape, node.dtype, node.device, hooks


def _switched(trace: Recorder) -> list[Cell]:
    """The cells whose `requires_grad` the function left different."""
    return [
        cell
        for cell, before in trace.before.items()
        if cell.is_variable != before.is_variable
        or (cell not in trace.written and cell.node.tracked != before.node.tracked)
    ]


def _ranges(inputs: list[Node]) -> list[tuple[int, int, int]]:
    return [
        (position, *known_range(x))
        for position, x in enumerate(inputs)
        if x.dtype.is_integer and known_range(x) != INTEGER_RANGES[x.dtype]
    ]


def _graph(
    trace: Recorder,
    outputs: list[Node],
    written: list[Cell],
    views: list[Node],
    numbers: list[Node],
) -> tuple[Graph, list[Cell], list[Node]]:
    """A copy of the trace, the cells that it reads, and the data that it brought in itself."""
    holders = {before.node: cell for cell, before in trace.before.items()}
    hidden = {x.aliases.whole for x in trace.before.values() if x.aliases is not None}
    known = {*views, *numbers}

    def cell_of(node: Node) -> Cell | None:
        return holders.get(node) or holder_of(node)

    def is_inside(node: Node) -> bool:
        if node in known or node.op is DATA or node.op is ARGUMENT:
            return False
        if node.serial > trace.start:
            return True
        # A view that the function closes over is read again from its base.
        is_view = isinstance(node.op, View) and bool(node.inputs)
        return (is_view or isinstance(node.op, Source)) and cell_of(node) is None

    read, fixed = dict.fromkeys(written), []
    for node in cut(outputs, is_inside)[1]:
        if node.serial > trace.start and node.op is DATA:
            fixed.append(node)
        elif node not in known:
            if (cell := cell_of(node)) is None or cell in hidden:
                raise NotReplayable("it reads a value that no tensor holds")
            read[cell] = None
    first = [*(_node_before(trace, cell) for cell in read), *views, *fixed, *numbers]
    original = Graph(tuple(first), tuple(outputs))
    for cell in written:
        old, new = trace.before[cell].node, cell.node
        if (old.shape, old.dtype, old.device) != (new.shape, new.dtype, new.device):
            raise NotReplayable("it converts a tensor in place")
    if len({node.device for node in (*first, *original.nodes)}) > 1:
        raise NotReplayable("it uses more than one device")

    graph = cut(outputs, is_inside, first)[0].build()
    copies = dict(zip(original.nodes, graph.nodes, strict=True))
    for node, line in spread(trace.lines, trace.start).items():
        if node in copies:
            source_lines[copies[node]] = line
    _end_unreachable_histories(trace, original, copies)
    # A tensor may yet hold one of these nodes, and a write to it would use up its buffer.
    return graph, list(read), [stored(x.data, x.device) for x in fixed]


def _end_unreachable_histories(trace: Recorder, original: Graph, copies: dict[Node, Node]) -> None:
    """A replay is one node, so gradients can flow from its results only to its inputs."""
    start = trace.start
    ended: dict[Node, str | None] = {}
    for node in ancestors(original.outputs, lambda x: x.history is LIVE and x.serial > start):
        if node.hooks:
            raise NotReplayable("it leaves a hook for a later backward")
        copy, cell = copies[node], holder_of(node) if node.op.starts_history else None
        if cell in trace.written:
            copy.history = trace.written[cell]
        elif cell in trace.before:
            raise NotReplayable("it returns a history that starts at a flag which it turned on")
        if copy.history is not LIVE:
            ended[node] = copy.history
        for source in node.inputs:
            if source in ended:
                ended[node] = copy.history = ended[source]
