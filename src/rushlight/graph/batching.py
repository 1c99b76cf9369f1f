"""The batching pass: a graph for one example becomes a graph for many."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from rushlight.graph.modes import grad_enabled, setting
from rushlight.graph.movement import broadcast
from rushlight.graph.node import Node, ancestors
from rushlight.graph.primitive import MultiPrimitive, Pick
from rushlight.graph.sources import argument


def batch(outputs: Iterable[Node], batched: dict[Node, Node], size: int) -> list[Node]:
    """`outputs` for a whole batch, where `batched` maps stand-ins to `size` values of each.

    Whatever does not depend on a stand-in is shared, not repeated. A stand-in must have the
    `history` of its values, since each new node is tracked only if its original is.
    """
    outputs, done = list(outputs), dict(batched)
    start = min((node.serial for node in batched), default=0)
    expanded: dict[Node, Sequence[Node]] = {}

    def lifted(node: Node) -> Node:
        return done[node] if node in done else broadcast(node, (size, *node.shape))

    for node in ancestors(outputs, lambda node: node.serial > start and node not in batched):
        if isinstance(node.op, Pick) and node.inputs and node.inputs[0] in expanded:
            done[node] = expanded[node.inputs[0]][node.op.index]
        elif any(x in done for x in node.inputs):
            with setting(grad_enabled, node.tracked):
                result = node.op.batched(*map(lifted, node.inputs))
            if isinstance(node.op, MultiPrimitive):
                expanded[node] = result
            else:
                done[node] = result
    return [lifted(output) for output in outputs]


def batch_function(function: Callable[..., Sequence[Node]], *inputs: Node) -> list[Node]:
    """Apply `function` along the first axis of all its inputs."""
    stand_ins = [argument(x.shape[1:], x.dtype, x.device) for x in inputs]
    for stand_in, x in zip(stand_ins, inputs, strict=True):
        stand_in.history = x.history
    return batch(
        function(*stand_ins), dict(zip(stand_ins, inputs, strict=True)), inputs[0].shape[0]
    )
