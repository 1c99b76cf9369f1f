"""Which values a plan stores besides those that were asked for."""

from __future__ import annotations

from rushlight.compiler.signature import Job
from rushlight.ir.errors import TraceError, user_line
from rushlight.ir.graph import Graph
from rushlight.ir.node import Buffer, Node
from rushlight.ir.ops.pointwise import Elementwise
from rushlight.ir.ops.sources import ARGUMENT, argument
from rushlight.ir.primitive import Fusion, MultiPrimitive, untuple
from rushlight.lazy.capture import Capture

# A value that takes no more instructions than this to compute again stays a recipe. The limit also
# keeps a loop that updates a tensor and reads something else from growing a longer plan each turn.
RECIPE_COST = 8

_FREE = (Fusion.SOURCE, Fusion.IDENTITY, Fusion.VIEW)


def own_cost(node: Node) -> int:
    """Roughly the instructions for each element of `node`, given its inputs."""
    if isinstance(node.op, Elementwise):
        return node.op.cost
    return 0 if node.op.fusion in _FREE and not node.op.starts_history else RECIPE_COST + 1


def worth_storing(capture: Capture) -> list[int]:
    """The positions in `capture.nodes` of the roots, and of held values that are costly or
    that read memory which the plan may overwrite."""
    held = set(capture.held)
    for node in reversed(capture.nodes):
        # Storing what a view shows makes the view free.
        if node in held and node not in capture.roots and node.op.fusion is Fusion.VIEW:
            held.add(node.inputs[0])

    too_costly = RECIPE_COST + 1
    cost = dict.fromkeys(capture.donated, too_costly)
    stored = []
    for position, node in enumerate(capture.nodes):
        total = own_cost(node) + sum(cost.get(source, 0) for source in node.inputs)
        if node in capture.roots or (node in held and total > RECIPE_COST):
            stored.append(position)
        else:
            cost[node] = min(total, too_costly)
    return stored


def make_job(capture: Capture, stored: list[int]) -> Job:
    """A copy of the captured work that keeps none of its values alive."""
    arguments = tuple(argument(x.shape, x.dtype, x.device) for x in capture.inputs)
    copies = dict(zip(capture.inputs, arguments, strict=True))
    for node in capture.nodes:
        if node.op is ARGUMENT:
            raise TraceError(
                f"the value read at {user_line()} comes from inside a transformed function",
                hint="Return it from the function instead of keeping it somewhere else.",
            )
        copies[node] = node.with_inputs([copies[source] for source in node.inputs])
    outputs: list[Node] = []
    for position in stored:
        copy = copies[capture.nodes[position]]
        outputs += untuple(copy) if isinstance(copy.op, MultiPrimitive) else (copy,)
    return Job(
        Graph(arguments, tuple(outputs)),
        tuple(x.data.layout[2] if isinstance(x.data, Buffer) else None for x in capture.inputs),
        frozenset(index for index, x in enumerate(capture.inputs) if x in capture.donated),
    )
