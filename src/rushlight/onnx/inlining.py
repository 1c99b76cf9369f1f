"""Replaces the calls of a model's local functions with their bodies."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from rushlight.extras import require
from rushlight.onnx.ordering import subgraphs


def inlined(model: Any) -> Any:
    """`model` without its functions, whose nodes must be in order. The argument is used up.

    ONNX's inliner ignores a function's default attributes, so each call is given them first.
    Callers go before callees: only then is it clear which attributes an inner call leaves out.
    """
    waiting = {(x.domain, x.name, x.overload): x for x in model.functions}
    while waiting:
        called = {_callee(node) for x in waiting.values() for node in _all_nodes(x.node)}
        # Each round copies the weights, so functions wait only while a callee has defaults.
        if not any(x.attribute_proto for key, x in waiting.items() if key in called):
            called = set()
        outermost = {key: waiting.pop(key) for key in list(waiting) if key not in called}
        if not outermost:
            names = ", ".join(x.name for x in waiting.values())
            raise ValueError(f"one of its functions calls itself, among {names}")
        for node in _all_nodes(model.graph.node):
            if (function := outermost.get(_callee(node))) is not None:
                given = {x.name for x in node.attribute}
                node.attribute.extend(x for x in function.attribute_proto if x.name not in given)
        del model.functions[:]
        model.functions.extend(outermost.values())
        model = require("onnx.inliner", "onnx").inline_local_functions(model)
    return model


def _callee(node: Any) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload


def _all_nodes(nodes: Iterable[Any]) -> Iterator[Any]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from _all_nodes(graph.node)
