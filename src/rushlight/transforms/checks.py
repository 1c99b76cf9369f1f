"""The checks that a trace postponed. Each must still be made, whether or not a result needs it."""

from __future__ import annotations

from collections.abc import Iterable
from weakref import WeakKeyDictionary

from rushlight.ir.graph import Graph
from rushlight.ir.node import Node, ancestors
from rushlight.ir.primitive import GetItem, HostCall, MultiPrimitive, Primitive

_holds_checks: WeakKeyDictionary[Graph, bool] = WeakKeyDictionary()


def may_raise(op: Primitive) -> bool:
    """Whether the primitive looks at values: a range check, say, or a factorisation."""
    if isinstance(op, HostCall):
        return True
    graphs = [x for x in getattr(op, "__dict__", {}).values() if isinstance(x, Graph)]
    for graph in graphs:
        if graph not in _holds_checks:
            _holds_checks[graph] = any(map(may_raise, graph.ops))
    return any(_holds_checks[graph] for graph in graphs)


def checks_behind(nodes: Iterable[Node], start: int) -> list[Node]:
    """The values newer than `start`, among `nodes` and behind them, that can fail to compute."""
    found: dict[Node, Node] = {}
    for node in ancestors(nodes, lambda node: node.serial > start):
        # One result of a tuple stands for it, since a tuple is no value.
        source = node.inputs[0] if isinstance(node.op, GetItem) and node.inputs else node
        if not isinstance(node.op, MultiPrimitive) and may_raise(source.op):
            found.setdefault(source, node)
    return list(found.values())
