"""The checks that a trace postponed. Each must still be made, whether or not a result needs it."""

from __future__ import annotations

from collections.abc import Iterable

from rushlight.ir.node import Node, ancestors
from rushlight.ir.primitive import GetItem, MultiPrimitive


def checks_behind(nodes: Iterable[Node], start: int) -> list[Node]:
    """The values newer than `start`, among `nodes` and behind them, that can fail to compute."""
    found: dict[Node, Node] = {}
    for node in ancestors(nodes, lambda node: node.serial > start):
        # One result of a tuple stands for it, since a tuple is no value.
        source = node.inputs[0] if type(node.op) is GetItem and node.inputs else node
        if source.op.may_raise and not isinstance(node.op, MultiPrimitive):
            found.setdefault(source, node)
    return list(found.values())
