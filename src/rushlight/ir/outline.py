"""Cutting a piece out of a program, as a value that is equal whenever the structure is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rushlight.ir.dtypes import DType
from rushlight.ir.graph import Graph
from rushlight.ir.node import Node, ancestors
from rushlight.ir.ops.sources import ARGUMENT, SCALAR, Constant, Iota, constant
from rushlight.ir.primitive import GetItem, Primitive
from rushlight.ir.shapes import Shape

# A node without its value: its primitive, its inputs by number, and its type and history.
Row = tuple[Primitive, tuple[int, ...], Shape, DType, str, str | None]


class Outline(NamedTuple):
    """A graph as hashable rows, of which the first `arity` are its arguments."""

    rows: tuple[Row, ...]
    arity: int
    outputs: tuple[int, ...]

    def build(self) -> Graph:
        """The graph, which keeps nothing of the program alive."""
        nodes: list[Node] = []
        for op, inputs, shape, dtype, device, history in self.rows:
            node = Node(op, tuple([nodes[i] for i in inputs]), shape, dtype, device)
            node.history = history
            nodes.append(node)
        return Graph(tuple(nodes[: self.arity]), tuple([nodes[i] for i in self.outputs]))


def cut(
    outputs: Sequence[Node], is_inside: Callable[[Node], bool], first: Sequence[Node] = ()
) -> tuple[Outline, list[Node]]:
    """The part behind `outputs` that `is_inside`, and the nodes that are its arguments.

    Those are `first`, followed by whatever else it reads. A number inside becomes a constant.
    """
    given = set(first)
    inside = ancestors(outputs, lambda node: node not in given and is_inside(node))
    members = set(inside)
    read = [*first, *(x for node in inside for x in node.inputs), *outputs]
    arguments = [x for x in dict.fromkeys(read) if x not in members]
    numbers = {node: number for number, node in enumerate((*arguments, *inside))}
    rows: list[Row] = [(ARGUMENT, (), x.shape, x.dtype, x.device, x.history) for x in arguments]
    for x in inside:
        op = constant(x.data, x.dtype, x.device).op if x.op is SCALAR else x.op
        inputs = tuple([numbers[source] for source in x.inputs])
        rows.append((op, inputs, x.shape, x.dtype, x.device, x.history))
    return Outline(tuple(rows), len(arguments), tuple([numbers[y] for y in outputs])), arguments


def recorded_since(start: int) -> Callable[[Node], bool]:
    """A test for the nodes newer than `start` that their primitives and inputs fully describe.

    That leaves out numbers, data, leaves, and nodes whose gradients someone watches.
    """

    def is_inside(node: Node) -> bool:
        if node.serial <= start or node.hooks or node.op.starts_history:
            return False
        if not node.inputs:
            return isinstance(node.op, Constant | Iota)
        # A bundle cannot be an argument, so its results go wherever it goes.
        return not isinstance(node.op, GetItem) or is_inside(node.inputs[0])

    return is_inside
