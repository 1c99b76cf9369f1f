"""From a finished trace to a graph, and a description of what it reads and writes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from rushlight.ir.dtypes import Number
from rushlight.ir.graph import Subgraph, cut
from rushlight.ir.node import LIVE, History, Node, ancestors
from rushlight.ir.ops.control.calls import Call
from rushlight.ir.ops.identities import detached
from rushlight.ir.ops.movement import View
from rushlight.ir.ops.sources import ARGUMENT, DATA, Source, stored
from rushlight.ir.passes.retention import with_residuals
from rushlight.lazy.holders import holder_of
from rushlight.tensors.cell import Cell
from rushlight.tensors.tensor import Tensor
from rushlight.transforms.checks import checks_behind
from rushlight.transforms.compilation.arguments import Arguments, Given
from rushlight.transforms.compilation.guards.checks import PLAIN, GuardSet
from rushlight.transforms.compilation.results import Returned, described
from rushlight.transforms.compilation.tracing import NotReplayable, Recorder
from rushlight.transforms.inspection.origins import UNKNOWN, Origin
from rushlight.transforms.trees import Structure, flatten

# All that a trace can learn about a cell.
traits = attrgetter(
    "is_variable", "node.history", "node.shape", "node.dtype", "node.device", "grad_hooks", "sparse"
)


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
    # Where each of its operations came from.
    origins: list[Origin]
    guards: GuardSet
    captured: dict[Cell, int]
    labels: list[str]
    traits: list[Any]
    # Which cells of the arguments and gradients are captured too, or are the same as another.
    sharing: list[int]
    # The places whose gradient was read, and whether there was one.
    grads_found: list[tuple[int, bool]]

    inputs: list[int]
    fixed: list[Node]
    numbers: list[Callable[[], Number]]
    draws: list[tuple[Any, int]]

    write_count: int
    grads_set: list[int]
    grads_cleared: list[int]
    flags: list[tuple[int, bool]]
    # The result's nesting, and its leaves with a `Returned` for each tensor.
    structure: Structure
    leaves: list[Any]
    result_count: int
    may_raise: bool
    # Whether it returns histories, all of which its own `backward` has been through.
    is_differentiated: bool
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
    leaves, values = described(leaves, trace, given.view_nodes)
    shown = [x.at for x in leaves if isinstance(x, Returned) and x.source == "cells"]
    outputs += [*(grad._node for grad in new_grads.values()), *values]
    checks = checks_behind([*trace.seen, *outputs], trace.start)
    needed = set(ancestors(outputs, lambda node: node.serial > trace.start))
    outputs += [detached(check) for check in checks if check not in needed]

    numbers = [*trace.numbers, *(x for d in trace.draws.values() for x in (d.key, d.first))]
    graph, read, fixed = _graph(trace, outputs, written, given.view_nodes, numbers)
    found = [trace.grads_before[cell] for cell in trace.grads_read]
    if any(grad is not None and grad._view is not None and grad._view.steps for grad in found):
        raise NotReplayable("a .grad that it reads is a view")
    grad_cells = [grad._cell for grad in found if grad is not None]
    dynamic = {*arguments.cells, *grad_cells}
    touched = (*read, *shown, *trace.grads_before, *_switched(trace))
    captured = list(
        dict.fromkeys([*trace.observer.cells, *(x for x in touched if x not in dynamic)])
    )
    cells = [*arguments.cells, *captured, *grad_cells]
    place = {cell: position for position, cell in reversed(list(enumerate(cells)))}
    if overlaps(written, list(dynamic), arguments.views, cells):
        raise NotReplayable("it writes to values that one of its arguments is a view of")

    for node, ended in _unreachable_histories(trace, outputs).items():
        node.history = ended
    tracked = {y for y in graph.outputs if y.history is LIVE}
    # After the function's own `backward` another is unlikely, so no activations are kept for it.
    has_residuals = bool(tracked) and not new_grads and not trace.differentiated
    if has_residuals:
        graph = with_residuals(graph)
    positions = {cell: place[cell] for cell in captured}
    recording = Recording(
        call=Call(graph.freeze(), name, has_residuals),
        origins=[trace.origins.get(node, UNKNOWN) for node in graph.nodes],
        guards=guards,
        captured=positions,
        labels=[trace.observer.cells.get(cell, "a tensor that it uses") for cell in cells],
        traits=[_traits_before(trace, cell) for cell in cells],
        sharing=sharing([*arguments.cells, *grad_cells], positions),
        grads_found=[(place[x], trace.grads_before[x] is not None) for x in trace.grads_read],
        inputs=[place[cell] for cell in read],
        fixed=fixed,
        numbers=list(trace.numbers.values()),
        draws=[(draws.generator, draws.count) for draws in trace.draws.values()],
        write_count=len(written),
        grads_set=[place[cell] for cell in new_grads],
        grads_cleared=[place[cell] for cell, grad in changed.items() if grad is None],
        flags=[(place[cell], cell.is_variable) for cell in _switched(trace)],
        structure=structure,
        leaves=[
            x._replace(at=place[x.at]) if isinstance(x, Returned) and x.source == "cells" else x
            for x in leaves
        ],
        result_count=len(values),
        may_raise=bool(checks),
        is_differentiated=bool(tracked) and tracked <= trace.differentiated,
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
    return is_variable, node.history, node.shape, node.dtype, node.device, hooks, cell.sparse


def _switched(trace: Recorder) -> list[Cell]:
    """The cells whose `requires_grad` the function left different."""
    return [
        cell
        for cell, before in trace.before.items()
        if cell.is_variable != before.is_variable
        or (cell not in trace.written and cell.node.tracked != before.node.tracked)
    ]


def _graph(
    trace: Recorder,
    outputs: list[Node],
    written: list[Cell],
    views: list[Node],
    numbers: list[Node],
) -> tuple[Subgraph, list[Cell], list[Node]]:
    """What the trace computes, the cells that it reads, and the data that it brought in itself."""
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
    for node in cut(outputs, (), is_inside).arguments:
        if node.serial > trace.start and node.op is DATA:
            fixed.append(node)
        elif node not in known:
            if (cell := cell_of(node)) is None or cell in hidden:
                raise NotReplayable("it reads a value that no tensor holds")
            read[cell] = None
    first = [*(_node_before(trace, cell) for cell in read), *views, *fixed, *numbers]
    graph = cut(outputs, first, is_inside)
    for cell in written:
        old, new = trace.before[cell].node, cell.node
        if (old.shape, old.dtype, old.device) != (new.shape, new.dtype, new.device):
            raise NotReplayable("it converts a tensor in place")
    if len({node.device for node in (*first, *graph.nodes)}) > 1:
        raise NotReplayable("it uses more than one device")
    # A tensor may yet hold one of these nodes, and a write to it would use up its buffer.
    return graph, list(read), [stored(x.data, x.device) for x in fixed]


def _unreachable_histories(trace: Recorder, outputs: list[Node]) -> dict[Node, History]:
    """A replay is one node, so gradients can flow from its results only to its inputs."""
    ended: dict[Node, History] = {}
    for node in ancestors(outputs, lambda x: x.history is LIVE and x.serial > trace.start):
        if node.hooks:
            raise NotReplayable("it leaves a hook for a later backward")
        cell = holder_of(node) if node.op.starts_history else None
        if cell in trace.written:
            ended[node] = trace.written[cell]
        elif cell in trace.before:
            raise NotReplayable("it returns a history that starts at a flag which it turned on")
        for source in node.inputs:
            if source in ended:
                ended[node] = ended[source]
    return ended
