"""The pending work behind some nodes, and the key that its plan is cached under.

This runs before every plan, so it is written for speed.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from rushlight.ir.node import LIVE, Buffer, Holder, Node, by_age


class Capture:
    """Everything that a plan for `roots` depends on.

    `nodes` is the pending work, oldest first, and `inputs` the stored values that it reads,
    which have `data`.
    `held` are those of `nodes` that something will be able to read afterwards, and `donated` are
    the inputs that nothing will. Captures with equal keys differ only in their inputs' values.
    """

    __slots__ = ("data", "donated", "held", "inputs", "key", "nodes", "roots")

    def __init__(self, roots: Iterable[Node], *, with_dependents: bool = True) -> None:
        self.roots = dict.fromkeys(roots)
        self.nodes = list(self.roots)
        inside = set(self.roots)
        overwritten = _collect(self.nodes, inside)
        if overwritten and with_dependents:
            # Computing these now is what lets a write reuse the memory that they read.
            dependents = [node for node in held_dependents(list(overwritten)) if node not in inside]
            self.roots.update(dict.fromkeys(dependents))
            inside.update(dependents)
            overwritten |= _collect(dependents, inside)
            self.nodes += dependents
        self.nodes.sort(key=by_age)
        self.held = self._find_held(inside)
        self.donated: Collection[Node] = ()
        if overwritten:
            self.donated = {x for x in overwritten if x not in self.held and _is_spare(x, inside)}
        self._make_key()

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
                    held.add(node)
            if node.history is LIVE and (is_held or node in reachable):
                reachable.update(node.inputs)
                held.update(node.op.saved(node))
        return held

    def _make_key(self) -> None:
        key: list[Any] = [self.nodes[0].device]
        numbers: dict[Node, int] = {}
        inputs: list[Node] = []
        data: list[Any] = []
        roots, held, donated = self.roots, self.held, self.donated
        for node in self.nodes:
            key.append(node.op)
            for source in node.inputs:
                if source in numbers:
                    key.append(numbers[source])
                    continue
                numbers[source] = len(numbers)
                inputs.append(source)
                data.append(source.data)
                key.append(getattr(source.data, "layout", source.dtype))
                if source in donated:
                    key.append("donated")
            if not node.inputs:
                key.append((node.shape, node.dtype))
            if node in held:
                key.append("root" if node in roots else "held")
            numbers[node] = len(numbers)
        self.inputs, self.data = inputs, data
        self.key = tuple(key)


def _collect(found: list[Node], inside: set[Node]) -> dict[Node, None]:
    """Add the pending ancestors of `found` to both, and give the overwritten values they read."""
    overwritten: dict[Node, None] = {}
    for node in found:
        for source in node.inputs:
            if source.data is not None:
                if source.superseded:
                    overwritten[source] = None
            elif source not in inside:
                inside.add(source)
                found.append(source)
    return overwritten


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
