"""Puts the nodes of ONNX graphs and functions in an order in which they can run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush
from typing import Any

# A message lists this many nodes of a cycle, which is enough to find it.
_LISTED = 6


def label(node: Any) -> str:
    """How messages refer to a node."""
    return f"{node.name or ', '.join(node.output)!r} ({node.op_type})"


def subgraphs(node: Any) -> Iterator[Any]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def sort_model(model: Any) -> None:
    """Sort all of a model's nodes in place. Each value must have exactly one source."""
    _require_none("its graph", _sort_graph(model.graph))
    for function in model.functions:
        unmet = _sort(function.node, function.input, function.output)
        _require_none(f"its function {function.name}", unmet)


def _require_none(subject: str, unmet: dict[str, Any]) -> None:
    if unmet:
        name, reader = next(iter(unmet.items()))
        use = "returns" if reader is None else f"has a node {label(reader)} that reads"
        raise ValueError(f"{subject} {use} {name!r}, which no input, initializer or node gives")


def _sort_graph(graph: Any) -> dict[str, Any]:
    given = [*graph.input, *graph.initializer, *(x.values for x in graph.sparse_initializer)]
    return _sort(graph.node, [x.name for x in given], [x.name for x in graph.output])


def _sort(nodes: Any, inputs: Iterable[str], outputs: Iterable[str]) -> dict[str, Any]:
    """Sort `nodes` in place. Gives the names needed from outside, each with a reader, if any."""
    listed = list(nodes)
    sources: dict[str, int | None] = dict.fromkeys(inputs)
    for index, node in enumerate(listed):
        for name in filter(None, node.output):
            if name in sources:
                raise ValueError(f"the node {label(node)} gives {name!r}, which has another source")
            sources[name] = index
    unmet: dict[str, Any] = {}
    needs = []
    for node in listed:
        reads = dict.fromkeys(filter(None, node.input), node)
        for graph in subgraphs(node):
            reads.update({name: x or node for name, x in _sort_graph(graph).items()})
        unmet.update({name: reader for name, reader in reads.items() if name not in sources})
        needs.append([place for name in reads if (place := sources.get(name)) is not None])
    order = _earliest_first(listed, needs)
    if order != list(range(len(listed))):
        del nodes[:]
        nodes.extend(listed[index] for index in order)
    return unmet | {name: unmet.get(name) for name in outputs if name not in sources}


def _earliest_first(nodes: Sequence[Any], needs: Sequence[list[int]]) -> list[int]:
    """A topological order that keeps a valid one, which decides random draws and peak memory."""
    sorter = TopologicalSorter(dict(enumerate(needs)))
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = [label(nodes[index]) for index in error.args[1]]
        shown = cycle if len(cycle) <= _LISTED else [*cycle[:_LISTED], "..."]
        raise ValueError(f"its nodes form a cycle: {' -> '.join(shown)}") from None
    order: list[int] = []
    ready: list[int] = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heappush(ready, index)
        order.append(heappop(ready))
        sorter.done(order[-1])
    return order
