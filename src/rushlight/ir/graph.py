"""Graphs as functions of their arguments, and the primitives that stand for whole graphs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rushlight.ir.node import Node, ancestors
from rushlight.ir.ops.sources import Source
from rushlight.ir.primitive import Fusion, Primitive


@dataclass(frozen=True, eq=False)
class Graph:
    """`outputs` as a function of `arguments`."""

    arguments: tuple[Node, ...]
    outputs: tuple[Node, ...]

    @cached_property
    def nodes(self) -> list[Node]:
        """Everything between the arguments and the outputs, oldest first."""
        given = set(self.arguments)
        return ancestors(self.outputs, lambda node: node not in given)

    def __call__(self, *inputs: Node) -> list[Node]:
        """Record the graph again on `inputs`."""
        copies = dict(zip(self.arguments, inputs, strict=True))
        for node in self.nodes:
            copy = copies[node] = node.with_inputs([copies[x] for x in node.inputs])
            copy.data = node.data if isinstance(node.op, Source) else None
            if node.history is None:
                copy.history = None
        return [copies[output] for output in self.outputs]


class Composite(Primitive):
    """A primitive that is recorded as one node but computed as the primitives it expands to.

    That lets it have a better derivative than theirs, and makes it quick to record.
    """

    fusion = Fusion.COMPOSITE

    def expand(self, *inputs: Any, **_: Any) -> Node | Sequence[Node]:
        """Its definition. With `MultiPrimitive` mixed in, a node for each result."""
        raise NotImplementedError
