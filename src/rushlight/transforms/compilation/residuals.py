"""What a compiled forward pass keeps for its backward pass."""

from __future__ import annotations

from rushlight.ir.graph import Graph
from rushlight.ir.node import LIVE, Node, ancestors
from rushlight.ir.ops.pointwise import Elementwise
from rushlight.ir.passes.retention import RECIPE_COST
from rushlight.ir.primitive import Fusion, GetItem, MultiPrimitive, untuple

_FREE = (Fusion.SOURCE, Fusion.IDENTITY, Fusion.VIEW)


def with_residuals(graph: Graph) -> Graph:
    """`graph` with more outputs: the values that its pullbacks read and that are costly to repeat.

    They are those that a plan would store if the function had not been compiled.
    """
    given = set(graph.arguments)
    tracked = ancestors(graph.outputs, lambda node: node.history is LIVE and node not in given)
    needed = {x for node in tracked for x in node.op.saved(node)}
    for node in reversed(graph.nodes):
        is_free = node.op.fusion in _FREE and not isinstance(node.op, GetItem)
        if is_free and node in needed and node.inputs:
            needed.add(node.inputs[0])  # Keeping what a view shows makes the view free.

    kept = set(graph.outputs)
    cost: dict[Node, int] = {}
    residuals: list[Node] = []
    for node in graph.nodes:
        if node in kept:
            continue
        if isinstance(node.op, Elementwise):
            own = node.op.cost
        else:
            own = 0 if node.op.fusion in _FREE else RECIPE_COST + 1
        total = own + sum(cost.get(source, 0) for source in node.inputs)
        if total > RECIPE_COST and node in needed:
            residuals += untuple(node) if isinstance(node.op, MultiPrimitive) else (node,)
        else:
            cost[node] = min(total, RECIPE_COST + 1)
    return Graph(graph.arguments, (*graph.outputs, *residuals))
