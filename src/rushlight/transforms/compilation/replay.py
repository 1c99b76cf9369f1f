"""Running a recording again. This is all the Python that a compiled step runs, so it is lean."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress, repeat
from threading import Lock
from typing import Any

from rushlight.compiler import Program, Signature
from rushlight.ir.buffer import Buffer
from rushlight.ir.dtypes import Number, bool_
from rushlight.ir.modes import grad_enabled, setting
from rushlight.ir.node import LIVE, Node
from rushlight.ir.ops.identities import detached, variable
from rushlight.ir.ops.sources import DATA, scalar, stored
from rushlight.ir.primitive import untuple
from rushlight.lazy import claims
from rushlight.lazy.evaluation import deferred, evaluate, note_stored
from rushlight.lazy.histories import note_backward
from rushlight.lazy.holders import held_dependents
from rushlight.runtime import cache
from rushlight.runtime.execution import execute
from rushlight.runtime.interrupts import uninterrupted
from rushlight.tensors.cell import Cell
from rushlight.tensors.grads import grad_tensor
from rushlight.tensors.operands import wrap
from rushlight.tensors.tensor import Tensor
from rushlight.transforms.compilation.arguments import Arguments
from rushlight.transforms.compilation.guards.checks import Guard
from rushlight.transforms.compilation.recording import Recording, overlaps, sharing, traits
from rushlight.transforms.compilation.results import Returned
from rushlight.transforms.trees import unflatten

# A written node that is referred to by its cell, by two lists and by the counting is private.
_PRIVATE = 4


class Replay:
    """A recording, and the program that it ran last."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        # The numbers of the calls that made it and that last used it, and how many have.
        self.made_at, self.last_used, self.uses = 0, 0, 1
        self._captured = list(recording.captured)
        self._graph = graph = recording.call.graph
        self._device = next((x.device for x in (*graph.arguments, *graph.results)), "")
        self._histories = [y.history if graph.arguments else None for y in graph.results]
        count = recording.write_count
        first = count + len(recording.grads_set)
        self._results = slice(first, first + recording.result_count)
        self.has_effects = bool(first or recording.grads_cleared or recording.flags)
        self._runs_at_once = bool(first or recording.may_raise)
        # A function that only computes can wait. Otherwise a program is run straight on the
        # buffers, unless gradients must be able to find their way back through it.
        self._is_differentiable = any(y.history is LIVE for y in graph.results)
        self._is_node = bool(graph.arguments) and (
            self._is_differentiable or not self._runs_at_once
        )
        self._keeps_histories = all(
            old.history == new.history or (old.history is LIVE and recording.traits[place][0])
            for place, old, new in zip(
                recording.inputs[:count], graph.arguments, graph.results, strict=False
            )
        )
        # The commonest small function: from whole tensors to one new tensor, with no history.
        self._is_plain_call = (
            self._is_node
            and not self._runs_at_once
            and not self.has_effects
            and len(recording.inputs) == len(graph.arguments)
            and all(x.history is None for x in (*graph.arguments, *graph.results))
            and recording.structure is None
            and type(recording.leaves[0]) is Returned
            and recording.leaves[0] == Returned("results", 0)
        )
        self._all_private = [_PRIVATE] * count
        self._last: tuple[Any, Any, Any] = None, None, None

    def match(self, arguments: Arguments) -> list[Cell] | Guard | str:
        """The cells of this call, or else why the recording does not fit it."""
        broken = self.recording.guards.broken()
        return self.match_tensors(arguments) if broken is None else broken

    def match_tensors(self, arguments: Arguments) -> list[Cell] | str:
        """`match`, whatever has become of the Python state."""
        recording = self.recording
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
        passed = arguments.cells + cells[first_grad:] if recording.grads_found else arguments.cells
        if list(map(traits, cells)) != recording.traits:
            pairs = zip(map(traits, cells), recording.traits, recording.labels, strict=True)
            label = next(label for now, then, label in pairs if now != then)
            return f"the requires_grad flag, hooks, dtype or device of {label} changed"
        if len(cells) > 1 and sharing(passed, recording.captured) != recording.sharing:
            return "other arguments are the same tensor"
        if recording.write_count and (arguments.views or any(x.aliases for x in passed)):
            written = [cells[place] for place in recording.inputs[: recording.write_count]]
            if overlaps(written, passed, arguments.views, cells):
                return "an argument is a view of something that it writes"
        return cells

    def only_reads(self, place: int) -> bool:
        """Whether it does nothing with the cell at `place` that it could not do with a copy."""
        recording = self.recording
        returned = (x.at for x in recording.leaves if type(x) is Returned and x.source == "cells")
        touched = (at for at, _ in (*recording.grads_found, *recording.flags))
        written = *recording.inputs[: recording.write_count], *recording.grads_set
        return place not in (*returned, *touched, *written, *recording.grads_cleared)

    def run(self, cells: list[Cell], views: list[Tensor], numbers: list[Number] | None) -> Any:
        """Call the function. `numbers` are given where its trace has asked for them already."""
        recording = self.recording
        if self._is_plain_call:
            nodes = tuple([cells[place].node for place in recording.inputs])
            return wrap(untuple(Node(recording.call, nodes, (), bool_, self._device))[0])
        if numbers is None:
            numbers = [getter() for getter in recording.numbers]
            for generator, count in recording.draws:
                numbers += generator._advance(count)
        inputs = [cells[place] for place in recording.inputs]
        results = []
        if self._graph.outputs:
            run = self._as_node if self._is_node else self._directly
            results = list(map(wrap, run(cells, inputs, views, numbers)))
        for place in recording.grads_cleared:
            cells[place].grad = None
        for place, flag in recording.flags:
            cells[place].set_variable(flag)
        leaves = [
            x.rebuilt(results, cells, views) if type(x) is Returned else x for x in recording.leaves
        ]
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
        if self._runs_at_once:
            evaluate(results[0].inputs)
        if recording.is_differentiated:
            calls = {x for y in results if y.history is LIVE for x in y.inputs}
            note_backward([*calls, *results], retain=False)

        def commit() -> None:
            with setting(grad_enabled, True), deferred():
                for cell, value in zip(inputs[:count], results, strict=False):
                    cell.write(value)
                for place, grad in zip(recording.grads_set, results[count:], strict=False):
                    cells[place].grad = wrap(grad)

        if self._results.start:
            uninterrupted(commit)
        return results[self._results]

    def _directly(
        self, cells: list[Cell], inputs: list[Cell], views: list[Tensor], numbers: list[Number]
    ) -> Sequence[Node]:
        recording, count = self.recording, self.recording.write_count
        extras = [x._node for x in views] + recording.fixed
        results: list[Node] = []

        def commit(buffers: tuple[Buffer, ...]) -> None:
            with claims.lock:
                self._write(inputs, nodes[:count], donated, buffers)
            for place, buffer in zip(recording.grads_set, buffers[count:], strict=False):
                cells[place].grad = buffer
            found = zip(buffers[self._results], self._histories[self._results], strict=True)
            results[:] = [stored(buffer, self._device, history) for buffer, history in found]

        has_looked = is_contended = False
        while True:
            with (claim := Lock()):
                with claims.lock:
                    nodes = [cell.node for cell in inputs] + extras
                    waiting = [node for node in nodes if node.data is None]
                    rival = claims.rival([x.data for x in nodes]) if claims.active else None
                    counts = claims.references(nodes[:count])
                    is_ready = (
                        not waiting and not rival and (has_looked or counts == self._all_private)
                    )
                    if is_ready:
                        donated = (
                            [False] * count if is_contended else _donate(inputs, counts, claim)
                        )
                        data = [node.data for node in nodes] + numbers
                        claims.stake(claim)
                if is_ready:
                    layouts = list(map(getattr, data, repeat("layout"), repeat(None)))
                    last_layouts, last_donated, program = self._last
                    if layouts == last_layouts and donated == last_donated:
                        execute(program, data, commit, origins=recording.origins)
                        claims.withdraw(claim)
                        break
            if is_ready:
                # Other threads may read the old values while this one compiles.
                del data
                self._last = layouts, donated, self._program(layouts, donated)
            elif rival:
                claims.wait_for(rival)
            elif waiting:
                evaluate(waiting)
            else:
                # Left pending, each of these would keep an old value alive.
                waiting, is_contended = held_dependents(nodes[:count])
                evaluate(waiting)
                has_looked = True
            nodes = waiting = []
        note_stored(program.new_bytes)
        return results

    def _program(self, layouts: list[Any], donated: list[bool]) -> Program:
        signature = Signature(tuple(layouts), frozenset(compress(range(len(donated)), donated)))
        key = self._graph, signature
        return cache.find(key) or cache.add(key, self._graph, signature, self._device)

    def _write(
        self, cells: list[Cell], nodes: list[Node], donated: list[bool], buffers: Sequence[Buffer]
    ) -> None:
        for at, node in enumerate(nodes):
            if donated[at]:
                # Only its cell can see the node, so it may as well take the new value, unless its
                # primitive states a fact about the old one, such as its range.
                node.data = buffers[at]
                if self._keeps_histories and (node.op is variable or node.op is DATA):
                    continue
            with setting(grad_enabled, True):
                cells[at].write(stored(buffers[at], self._device, self._histories[at]))


def _donate(cells: list[Cell], counts: list[int], claim: Lock) -> list[bool]:
    """Claim the buffers of those written `cells` that nothing else can read, and say which."""
    own = [n == _PRIVATE and cell.aliases is None for cell, n in zip(cells, counts, strict=False)]
    given = claims.donate([cell.node for cell in compress(cells, own)], claim)
    return given if len(given) == len(own) else [x and given.pop(0) for x in own]
