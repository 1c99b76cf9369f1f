"""Graph to graph: expand composites, drop identities and remove repeats."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from numpy.typing import NDArray

from rushlight.compiler.target import Target
from rushlight.ir.graph import Composite, Graph
from rushlight.ir.node import Node
from rushlight.ir.ops.composites.attention import FlashAttention
from rushlight.ir.ops.contractions import Contract, Matmul, matmul
from rushlight.ir.ops.control.checkpoint import Barrier
from rushlight.ir.ops.movement import Permute, permute, reshape, transpose
from rushlight.ir.ops.reductions import Max, Sum
from rushlight.ir.ops.sources import SCALAR, argument, constant
from rushlight.ir.primitive import (
    Check,
    Fusion,
    GetItem,
    HostCall,
    MultiPrimitive,
    ResultType,
    primitive,
)

_RECOMPUTED = (Fusion.POINTWISE, Fusion.VIEW)


def simplify(graph: Graph, target: Target) -> tuple[Graph, dict[Node, Node]]:
    """An equivalent graph on the same arguments, and the node of `graph` behind each new one."""
    merger = _Merger(graph.arguments, target)
    outputs = merger.inline(graph, graph.arguments, None)
    return Graph(graph.arguments, tuple(outputs)), merger.origins


class _Merger:
    """Copies graphs into one, in which equal computations are one node.

    Pointwise work is merged only within one expansion. A gradient that restates its function's
    arithmetic then does that arithmetic again, which is cheaper than storing every step of it.
    """

    def __init__(self, arguments: Sequence[Node], target: Target) -> None:
        self._target = target
        self.origins: dict[Node, Node] = {}
        # Nodes that compute the same value have the same number.
        self._numbers: dict[Node, int] = {x: number for number, x in enumerate(arguments)}
        self._computations: dict[Hashable, int] = {x: n for n, x in enumerate(arguments)}
        self._nodes: dict[Hashable, Node] = {}

    def inline(self, graph: Graph, inputs: Sequence[Node], origin: Node | None) -> list[Node]:
        copies: dict[Node, Node] = dict(zip(graph.arguments, inputs, strict=True))
        bundles: dict[Node, list[Node]] = {}
        scope = object()
        shortcuts = _shortcuts(graph)
        for node in _needed(graph, shortcuts):
            if node in shortcuts:
                body, sources = shortcuts[node]
                (copies[node],) = self.inline(body, [copies[x] for x in sources], origin or node)
            elif isinstance(node.op, GetItem) and node.inputs[0] in bundles:
                copies[node] = bundles[node.inputs[0]][node.op.index]
            elif _is_transparent(node):
                copies[node] = copies[node.inputs[0]]
            elif node.op.fusion is Fusion.COMPOSITE or (
                isinstance(node.op, FlashAttention) and not self._target.has_attention
            ):
                given = [copies[x] for x in node.inputs]
                results = self.inline(expansion(node), given, origin or node)
                if isinstance(node.op, MultiPrimitive):
                    bundles[node] = results
                else:
                    copies[node] = results[0]
            elif isinstance(node.op, Check) and node.size:
                (copies[node],) = self.inline(
                    _guarded(node), [copies[node.inputs[0]]], origin or node
                )
            else:
                copies[node] = self._copy(node, [copies[x] for x in node.inputs], scope)
                self.origins.setdefault(copies[node], origin or node)
        return [copies[output] for output in graph.outputs]

    def _copy(self, node: Node, inputs: list[Node], scope: object) -> Node:
        if node.op is SCALAR:
            # One that was recorded inside a function is the same at every call.
            node = constant(node.data, node.dtype, node.device)
        computation = (node.op, node.dtype, *[self._numbers[x] for x in inputs])
        number = self._computations.setdefault(computation, len(self._computations))
        key = (number, scope) if node.op.fusion in _RECOMPUTED else number
        if key not in self._nodes:
            self._nodes[key] = node.with_inputs(inputs)
            self._numbers[self._nodes[key]] = number
        return self._nodes[key]


def _is_transparent(node: Node) -> bool:
    return node.op.fusion is Fusion.IDENTITY and not isinstance(node.op, Barrier)


def expansion(node: Node) -> Graph:
    assert isinstance(node.op, Composite)
    arguments = _stand_ins(node.inputs)
    results = node.op.expand(*arguments)
    return Graph(arguments, (results,) if isinstance(results, Node) else tuple(results))


@primitive
class Guard(HostCall):
    """`(x, has_violations)`: a check, which need not be called unless its flag is set."""

    check: Check

    @property
    def name(self) -> str:
        return self.check.name

    def result_type(self, x: Node, has_violations: Node) -> ResultType:
        return x.shape, x.dtype

    def compute(self, x: NDArray[Any], has_violations: NDArray[Any]) -> Any:
        return self.check.compute(x)


def _guarded(node: Node) -> Graph:
    assert isinstance(node.op, Check)
    (x,) = _stand_ins(node.inputs)
    return Graph((x,), (Guard(node.op)(x, Max(tuple(range(x.ndim)))(node.op.violations(x))),))


def _stand_ins(nodes: Sequence[Node]) -> tuple[Node, ...]:
    return tuple(argument(x.shape, x.dtype, x.device) for x in nodes)


Shortcuts = dict[Node, tuple[Graph, tuple[Node, ...]]]


def _needed(graph: Graph, shortcuts: Shortcuts) -> list[Node]:
    """The nodes of `graph` that its outputs' values depend on."""
    needed = set(graph.outputs)
    for node in reversed(graph.nodes):
        if node in needed:
            if node in shortcuts:
                needed.update(shortcuts[node][1])
            elif _is_transparent(node):
                needed.add(node.inputs[0])
            else:
                needed.update(node.inputs)
    return [node for node in graph.nodes if node in needed]


def _shortcuts(graph: Graph) -> Shortcuts:
    """Better ways to compute the only consumer of a matmul, straight from its operands."""
    uses = dict.fromkeys(graph.outputs, 1)
    for node in graph.nodes:
        for source in node.inputs:
            uses[source] = uses.get(source, 0) + 1
    found: Shortcuts = {}
    for node in graph.nodes:
        if len(node.inputs) != 1 or not isinstance((product := node.inputs[0]).op, Matmul):
            continue
        if uses[product] > 1 or product in graph.arguments:
            continue
        a, b = _stand_ins(product.inputs)
        rank = product.ndim
        if isinstance(node.op, Permute) and node.op.order[-1] == rank - 2:
            # A weight's gradient then has the weight's layout.
            swap = {rank - 2: rank - 1, rank - 1: rank - 2}
            order = tuple(swap.get(axis, axis) for axis in node.op.order)
            better = permute(matmul(transpose(b), transpose(a)), order)
        elif isinstance(node.op, Sum) and node.op.axes and max(node.op.axes) < rank - 2:
            # A sum of products is one deeper product.
            rows, columns = reshape(a, (*a.shape, 1)), reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))
            better = reshape(Contract((*node.op.axes, rank - 1))(rows, columns), node.shape)
        else:
            continue
        found[node] = Graph((a, b), (better,)), product.inputs
    return found
