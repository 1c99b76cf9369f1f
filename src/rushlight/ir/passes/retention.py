"""Whether a value that will be read later is stored for that, or computed again."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from rushlight.ir.graph import Subgraph
from rushlight.ir.node import LIVE, Node, ancestors
from rushlight.ir.ops.movement import View
from rushlight.ir.primitive import MultiPrimitive, untuple

# A value that takes no more instructions than this to compute again stays a recipe. The limit also
# keeps a loop that updates a tensor and reads something else from growing a longer plan each turn.
RECIPE_COST = 8


def worth_storing(
    nodes: Sequence[Node],
    required: Collection[Node],
    wanted: set[Node],
    lost: Collection[Node] = (),
) -> list[Node]:
    """Those of `nodes` that are `required`, or `wanted` later and costly to compute again.

    Inputs that are `lost` cannot be read again at any cost. `wanted` is changed.
    """
    for node in reversed(nodes):
        # Storing what a view shows makes the view free.
        if node in wanted and isinstance(node.op, View) and node not in required:
            wanted.add(node.inputs[0])

    too_costly = RECIPE_COST + 1
    costs = dict.fromkeys(lost, too_costly)
    stored = []
    for node in nodes:
        cost = node.op.cost
        for source in node.inputs:
            if source in costs:
                cost += costs[source]
        if node in required or (cost > RECIPE_COST and node in wanted):
            stored.append(node)
        elif cost:
            costs[node] = min(cost, too_costly)
    return stored


def with_residuals(function: Subgraph) -> Subgraph:
    """`function` with more outputs: what is worth storing of the values that its pullbacks read."""
    given, required = set(function.arguments), set(function.outputs)
    tracked = ancestors(function.outputs, lambda x: x.history is LIVE and x not in given)
    saved = {x for node in tracked for x in node.op.saved(node)}
    nodes, outputs = [*function.nodes], [*function.outputs]
    for node in worth_storing(function.nodes, required, saved):
        if isinstance(node.op, MultiPrimitive):
            nodes += (items := untuple(node))
            outputs += items
        elif node not in required:
            outputs.append(node)
    return Subgraph(function.arguments, nodes, outputs)
