"""Running a recording again. This is all the Python that a compiled step runs, so it is lean."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import repeat
from typing import Any
from weakref import ref

from rushlight.array.arrangement.bounds import known_range
from rushlight.backends.protocol import Executable, uninterrupted
from rushlight.compiler.signature import Job
from rushlight.ir.dtypes import Number
from rushlight.ir.graph import Graph
from rushlight.ir.modes import grad_enabled, setting
from rushlight.ir.node import LIVE, Buffer, Node
from rushlight.ir.ops.identities import detached, variable
from rushlight.ir.ops.sources import DATA, scalar, stored
from rushlight.lazy.backlog import deferred, note_stored
from rushlight.lazy.capture import held_dependents
from rushlight.lazy.evaluation import counters, evaluate
from rushlight.runtime.devices import backend
from rushlight.tensors.autograd import grad_tensor
from rushlight.tensors.cell import Cell
from rushlight.tensors.operands import wrap
from rushlight.tensors.tensor import Tensor
from rushlight.transforms.compilation.arguments import Arguments
from rushlight.transforms.compilation.guards.checks import Guard
from rushlight.transforms.compilation.recording import Recording, overlaps, sharing, traits
from rushlight.transforms.trees import unflatten

# Plans of one recording, which differ in their inputs' layouts and in what they may overwrite.
_VARIANTS = 8


class Replay:
    """A recording, and the executables that have been made for it."""

    def __init__(self, recording: Recording) -> None:
        self.recording, self.last_used = recording, 0
        self._captured = list(recording.captured)
        self._graph = graph = recording.call.graph
        self._device = next((x.device for x in (*graph.arguments, *graph.outputs)), "")
        self._histories = [y.history for y in graph.outputs]
        self._first_result = recording.write_count + len(recording.grads_set)
        self._has_effects = bool(self._first_result or recording.may_raise)
        # A function that only computes can wait. Otherwise a plan is run straight on the buffers,
        # unless gradients must be able to find their way back through it.
        self._is_differentiable = LIVE in self._histories
        self._is_node = bool(graph.arguments) and (self._is_differentiable or not self._has_effects)
        self._results = range(
            self._first_result, self._first_result + sum(x is None for x in recording.leaves)
        )
        count = recording.write_count
        self._keeps_histories = all(
            old.history == new.history or (old.history is LIVE and recording.traits[place][0])
            for place, old, new in zip(
                recording.inputs[:count], graph.arguments, graph.outputs, strict=False
            )
        )
        self._all_written = tuple(range(recording.write_count))
        self._last: tuple[Any, Any, Executable] | None = None
        self._prepare = lru_cache(_VARIANTS)(partial(_prepare, graph, self._device))

    def match(self, arguments: Arguments) -> list[Cell] | Guard | str:
        """The cells of this call, or else why the recording does not fit it."""
        recording = self.recording
        if (broken := recording.guards.broken()) is not None:
            return broken
        cells = arguments.cells + self._captured
        first_grad = len(cells)
        for place, was_there in recording.grads_found:
            grad = grad_tensor(cells[place])
            if (grad is not None) != was_there:
                return f"the .grad of {recording.labels[place]} is {'None' if was_there else 'set'}"
            if grad is not None:
                if grad._view is not None and grad._view.steps:
                    return f"the .grad of {recording.labels[place]} is a view"
                cells.append(grad._cell)
        passed = arguments.cells + cells[first_grad:]
        if list(map(traits, cells)) != recording.traits:
            pairs = zip(map(traits, cells), recording.traits, recording.labels, strict=True)
            label = next(label for now, then, label in pairs if now != then)
            return f"the requires_grad flag, hooks, dtype or device of {label} changed"
        if sharing(passed, recording.captured) != recording.sharing:
            return "other arguments are the same tensor"
        if recording.write_count and (arguments.views or any(x.aliases for x in passed)):
            written = [cells[place] for place in recording.inputs[: recording.write_count]]
            if overlaps(written, passed, arguments.views, cells):
                return "an argument is a view of something that it writes"
        if recording.ranges:
            nodes = [cells[place].node for place in recording.inputs]
            nodes += [x._node for x in arguments.views]
            for position, low, high in recording.ranges:
                least, most = known_range(nodes[position])
                if least < low or most > high:
                    return "indices are no longer known to be in range"
        return cells

    def run(self, cells: list[Cell], views: list[Tensor], numbers: list[Number] | None) -> Any:
        """Call the function. `numbers` are given where its trace has asked for them already."""
        recording = self.recording
        if numbers is None:
            numbers = [getter() for getter in recording.numbers]
            for generator, count in recording.draws:
                numbers += generator._advance(count)
        inputs = [cells[place] for place in recording.inputs]
        if self._graph.outputs:
            run = self._as_node if self._is_node else self._directly
            results = iter(run(cells, inputs, views, numbers))
        for place in recording.grads_cleared:
            cells[place].grad = None
        for place, flag in recording.flags:
            cells[place].set_variable(flag)
        leaves = [wrap(next(results)) if leaf is None else leaf for leaf in recording.leaves]
        return leaves[0] if recording.structure is None else unflatten(recording.structure, leaves)

    def _as_node(
        self, cells: list[Cell], inputs: list[Cell], views: list[Tensor], numbers: list[Number]
    ) -> Sequence[Node]:
        recording, count = self.recording, self.recording.write_count
        nodes = [cell.node for cell in inputs]
        for position, cell in enumerate(inputs[:count]):
            if cell.is_variable:
                # Its history is about to be released, and no result that keeps one depends on it.
                nodes[position] = detached(cell.node)
        nodes += [x._node for x in views]
        nodes += recording.fixed
        for number, x in zip(numbers, self._graph.arguments[len(nodes) :], strict=True):
            nodes.append(scalar(number, x.dtype, x.device))
        with setting(grad_enabled, self._is_differentiable):
            results = recording.call.results(*nodes)
        if self._has_effects:
            evaluate(results[0].inputs)

        def commit() -> None:
            with setting(grad_enabled, True), deferred():
                for cell, value in zip(inputs[:count], results, strict=False):
                    cell.write(value)
                for place, grad in zip(recording.grads_set, results[count:], strict=False):
                    cells[place].grad = wrap(grad)

        if self._first_result:
            uninterrupted(commit)
        return results[self._first_result :]

    def _directly(
        self, cells: list[Cell], inputs: list[Cell], views: list[Tensor], numbers: list[Number]
    ) -> Sequence[Node]:
        recording, count = self.recording, self.recording.write_count
        nodes = [cell.node for cell in inputs]
        if views or recording.fixed:
            nodes += [x._node for x in views] + recording.fixed
        data = [node.data for node in nodes]
        if None in data:
            evaluate(nodes)
            data = [node.data for node in nodes]
        layouts = list(map(getattr, data, repeat("layout"), repeat(None)))

        # A node that only its cell can see may as well take the new value, which saves making one.
        written = inputs[:count]
        donated, is_private = self._all_written, _are_private(written)
        if not is_private:
            donated = _spare(written)
            is_private = _are_private(written)
        is_private = is_private and self._keeps_histories
        last = self._last
        if last is None or last[0] != layouts or last[1] != donated:
            last = self._last = layouts, donated, self._prepare(tuple(layouts), donated)
        results: list[Node] = []

        def commit(buffers: Sequence[Buffer]) -> None:
            if not is_private:
                self._write(written, buffers)
            elif buffers[:count] != data[:count]:
                for old in data[:count]:
                    old.holders.clear()
                for node, buffer in zip(nodes[:count], buffers, strict=False):
                    node.store(buffer)
            for place, buffer in zip(recording.grads_set, buffers[count:], strict=False):
                cell = cells[place]
                buffer.holders.append(ref(cell))
                cell.grad = buffer
            results.clear()
            for position in self._results:
                node = stored(buffers[position], self._device)
                node.history = self._histories[position] if self._graph.arguments else None
                results.append(node)

        counters.plans_run += 1
        last[2].run(data + numbers, commit)
        for node in results:
            note_stored(node)
        return results

    def _write(self, written: list[Cell], buffers: Sequence[Buffer]) -> None:
        with setting(grad_enabled, True):
            for cell, buffer, history in zip(written, buffers, self._histories, strict=False):
                node = stored(buffer, self._device)
                node.history = history
                cell.write(node)


def _are_private(written: list[Cell]) -> bool:
    """A quick test, which takes a reference that has died for a reader."""
    for cell in written:
        node = cell.node
        # Other primitives may state a fact about the old value, such as its range.
        if node.op is not variable and node.op is not DATA:
            return False
        if len(node.readers) != 1 or len(node.data.holders) != 1 or cell.aliases is not None:
            return False
    return True


def _spare(written: list[Cell]) -> tuple[int, ...]:
    """The positions of the cells whose buffers nothing else can read."""
    # Left pending, each of these would keep an old value alive.
    evaluate(held_dependents([cell.node for cell in written]))
    spare = []
    for position, cell in enumerate(written):
        node = cell.node
        node._forget_dead_readers()
        if isinstance(node.data, Buffer) and node.data.is_private_to(node):
            node.data.holders[:] = [ref(node)]
            if len(node.readers) == 1 and cell.aliases is None:
                spare.append(position)
    return tuple(spare)


def _prepare(
    graph: Graph, device: str, layouts: tuple[Any, ...], donated: tuple[int, ...]
) -> Executable:
    strides = [layout and layout[2] for layout in layouts]
    strides += [None] * (len(graph.arguments) - len(strides))
    counters.plans_made += 1
    return backend(device).prepare(Job(graph, tuple(strides), frozenset(donated)))
