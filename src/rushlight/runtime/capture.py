"""The pending work behind some nodes, and the key that its plan is cached under.

This runs before every plan, so it is written for speed.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from rushlight.graph.node import LIVE, Buffer, Holder, Node, by_age


class Capture:
    """Everything that a plan for `roots` depends on.

    `nodes` is the pending work, oldest first, and `inputs` the stored values that it reads.
    `held` are those of `nodes` that something will be able to read afterwards, and `donated` are
    the inputs that nothing will. Captures with equal keys differ only in their inputs' values.
    """

    __slots__ = ("donated", "held", "inputs", "key", "nodes", "roots")

    def __init__(self, roots: Iterable[Node], *, with_dependents: bool = True) -> None:
        self.roots = dict.fromkeys(roots)
        self.nodes: list[Node] = []
        inside: set[Node] = set()
        overwritten = self._collect(self.roots, inside)
        if overwritten and with_dependents:
            # Computing these now is what lets a write reuse the memory that they read.
            dependents = [node for node in held_dependents(overwritten) if node not in inside]
            self.roots.update(dict.fromkeys(dependents))
            overwritten += self._collect(dependents, inside)
        self.nodes.sort(key=by_age)
        self.held = self._find_held(inside)
        self.donated = {x for x in overwritten if x not in self.held and _is_spare(x, inside)}
        self._make_key()

    def _collect(self, roots: Iterable[Node], inside: set[Node]) -> list[Node]:
        """Add the pending ancestors of `roots`, and give the overwritten values that they read."""
        found, overwritten = list(roots), []
        inside.update(found)
        for node in found:
            for source in node.inputs:
                if source.data is not None:
                    if source.superseded:
                        overwritten.append(source)
                elif source not in inside:
                    inside.add(source)
                    found.append(source)
        self.nodes += found
        return list(dict.fromkeys(overwritten))

    def _find_held(self, inside: set[Node]) -> set[Node]:
        held = set(self.roots)
        reachable: set[Node] = set()  # Through the history of something that is held.
        for node in reversed(self.nodes):
            is_held = node in held
            if not is_held:
                for weak in node.readers:
                    reader = weak()
                    if reader is None or reader in inside:
                        continue
                    if reader.inputs if type(reader) is Node else reader.node is node:
                        held.add(node)
                        is_held = True
                        break
                if node.keep:
                    self.roots[node] = None
            if node.history is LIVE and (is_held or node in reachable):
                reachable.update(node.inputs)
                held.update(node.op.saved(node))
        return held

    def _make_key(self) -> None:
        key: list[Any] = [self.nodes[0].device]
        add = key.append
        numbers: dict[Node, int] = {}
        inputs: list[Node] = []
        self.inputs = inputs
        roots, held, donated = self.roots, self.held, self.donated
        for node in self.nodes:
            add(node.op)
            for source in node.inputs:
                number = numbers.get(source)
                if number is None:
                    numbers[source] = len(numbers)
                    inputs.append(source)
                    data = source.data
                    add(data.layout if isinstance(data, Buffer) else source.dtype)
                    if source in donated:
                        add("donated")
                else:
                    add(number)
            if not node.inputs:
                add((node.shape, node.dtype))
            if node in roots:
                add("root")
            elif node in held:
                add("held")
            numbers[node] = len(numbers)
        self.key = tuple(key)


def held_dependents(sources: Sequence[Node]) -> list[Node]:
    """The pending values of live tensors that are computed from `sources`."""
    reached, seen, found = list(sources), set(sources), []
    for node in reached:
        for weak in node.readers:
            reader = weak()
            if type(reader) is Node:
                if reader.data is None and reader not in seen and reader.device == node.device:
                    seen.add(reader)
                    reached.append(reader)
            elif reader is not None and reader.node is node and node.data is None:
                found.append(node)
    return found


def _is_spare(node: Node, inside: set[Node]) -> bool:
    """Whether the work `inside` is the last that can read the buffer of `node`."""
    if not (isinstance(node.data, Buffer) and node.data.is_private_to(node)):
        return False
    if node.history is LIVE and node in node.op.saved(node):
        return False
    for weak in node.readers:
        reader = weak()
        if reader is None or reader in inside:
            continue
        if isinstance(reader, Holder):
            if reader.node is node:
                return False
        elif reader.data is None or (reader.inputs and node in reader.op.saved(reader)):
            return False
    return True
