"""From a frozen graph to the compiler's own nodes: composites expanded, and no repeats."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from numpy.typing import NDArray

from rushlight.compiler.passes import complex_parts
from rushlight.compiler.target import Target
from rushlight.ir.graph import Graph, Subgraph, cut, type_of
from rushlight.ir.node import Node
from rushlight.ir.ops.contractions import Contract, Matmul
from rushlight.ir.ops.control.calls import Call
from rushlight.ir.ops.control.checkpoint import Barrier
from rushlight.ir.ops.movement import Broadcast, Permute, Reshape, permute, reshape, transpose
from rushlight.ir.ops.pointwise import make_complex
from rushlight.ir.ops.reductions import Max, Sum
from rushlight.ir.ops.sources import argument
from rushlight.ir.primitive import (
    Check,
    Composite,
    Fusion,
    GetItem,
    HostCall,
    MultiPrimitive,
    Primitive,
    ResultType,
    flattened,
    primitive,
)
from rushlight.ir.shapes import are_same
from rushlight.ir.tracer import Trace, traced

_RECOMPUTED = (Fusion.POINTWISE, Fusion.VIEW)
_FREE = (Fusion.SOURCE, *_RECOMPUTED)
# Bounds the cost of comparing a long formula of constants.
_MOST_CARRIED = 16


class Inlined(NamedTuple):
    graph: Subgraph
    # Which of its outputs each of the frozen graph's is, and the operation behind each node.
    nesting: tuple[int | slice, ...]
    origins: dict[Node, int]


def inline(graph: Graph, target: Target) -> Inlined:
    """An equivalent graph of primitives that `target` can lower."""
    arguments = [argument(x.shape, x.dtype, x.device) for x in graph.arguments]
    merger = _Merger(arguments, target)
    outputs, nesting = flattened(merger.inline(graph, arguments, None))
    return Inlined(cut(outputs, arguments), nesting, merger.origins)


@primitive
class FlaggedCheck(HostCall):
    """`(x, has_violations)`: a check, which need not be called unless its flag is set."""

    check: Check
    varying = ("check",)

    @property
    def name(self) -> str:
        return self.check.name

    def result_type(self, x: Node, has_violations: Node) -> ResultType:
        return x.shape, x.dtype

    def compute(self, x: NDArray[Any], has_violations: NDArray[Any]) -> Any:
        return self.check.compute(x)


class _Merger:
    """Copies graphs into one, in which equal computations are one node.

    Pointwise work is merged only within one expansion. A gradient that restates its function's
    arithmetic then does that arithmetic again, which is cheaper than storing every step of it.
    """

    def __init__(self, arguments: Sequence[Node], target: Target) -> None:
        self._target = target
        self.origins: dict[Node, int] = {}
        # Nodes that compute the same value have the same number.
        self._numbers: dict[Node, int] = {x: number for number, x in enumerate(arguments)}
        self._computations: dict[Hashable, list[tuple[Any, int]]] = {}
        # What is made of constants alone is not merged, or a plan would depend on whether some
        # length happens to equal another number. It carries its extents to its readers instead.
        self._carried: dict[Node, tuple[Any, ...]] = {}
        self._nodes: dict[Hashable, Node] = {}
        self._expansions: dict[Hashable, Graph] = {}

    def inline(self, graph: Graph, inputs: Sequence[Node], origin: int | None) -> list[Any]:
        """The outputs of `graph` on `inputs`. A tuple that has been expanded is a list of nodes."""
        scope, readers = object(), _only_readers_of_matmuls(graph)
        absorbed = set()

        def apply(number: int, op: Primitive, given: list[Any]) -> Any:
            source = number if origin is None else origin
            if number in absorbed or (op.fusion is Fusion.IDENTITY and not isinstance(op, Barrier)):
                return given[0]
            if isinstance(op, GetItem) and isinstance(given[0], list):
                return given[0][op.index]
            if isinstance(op, Call):
                return self.inline(op.graph, given, source)
            if number in readers and _has_shortcut(reader := graph.ops[readers[number]], given[0]):
                absorbed.add(readers[number])
                return self._expand(_shortcut_of(op), reader, given, source)[0]
            if isinstance(op, Check) and given[0].size:
                return self._expand(_flagged, op, given, source)[0]
            if isinstance(op, Composite) and not (
                isinstance(op, self._target.native) and op.suits_a_kernel(*given)
            ):
                results = self._expand(Composite.definition, op, given, source)
                return results if isinstance(op, MultiPrimitive) else results[0]
            if self._target.has_complex and complex_parts.has_formula(op, given):
                return self._expand(complex_parts.in_parts, op, given, source)[0]
            if op in complex_parts.PARTS and given[0].op is make_complex:
                part = given[0].inputs[complex_parts.PARTS.index(op)]
                if are_same(part.shape, given[0].shape):
                    return part
                op, given = Broadcast(given[0].shape), [part]
            if isinstance(op, Reshape) and isinstance(given[0].op, Reshape):
                given = [*given[0].inputs]  # Axes that the first merges may need no copy after all.
            node = self._merged(op, given, scope)
            self.origins.setdefault(node, source)
            return node

        values = graph.record(inputs, apply)
        return [values[output] for output in graph.outputs]

    def _expand(
        self, rule: Callable[..., Sequence[Node]], op: Primitive, inputs: list[Node], origin: int
    ) -> list[Node]:
        """Inline `rule(op, *inputs)`, which a repeated layer records only once."""
        types = tuple(map(type_of, inputs))
        if (key := (rule, op, types)) not in self._expansions:
            self._expansions[key] = traced(Trace(op.name), partial(rule, op), types).freeze()
        return self.inline(self._expansions[key], inputs, origin)

    def _merged(self, op: Primitive, inputs: list[Node], scope: object) -> Node:
        alike = self._computations.setdefault((op.family, *[self._numbers[x] for x in inputs]), [])
        given = [self._carried[x] for x in inputs if x in self._carried]
        extents = sum(given, op.extents)
        if len(given) == len(inputs) and op.fusion in _FREE and len(extents) <= _MOST_CARRIED:
            if not alike:
                alike.append(((), len(self._numbers)))
            node = op(*inputs)
            self._numbers[node], self._carried[node] = alike[0][1], extents
            return node
        # Extents are compared and not hashed, since they may be symbols.
        for other, number in alike:  # noqa: B007
            if other == extents:
                break
        else:
            alike.append((extents, number := len(self._numbers)))
        key = (number, scope) if op.fusion in _RECOMPUTED else number
        if key not in self._nodes:
            self._nodes[key] = op(*inputs)
            self._numbers[self._nodes[key]] = number
        return self._nodes[key]


def _flagged(op: Check, x: Node) -> Sequence[Node]:
    return (FlaggedCheck(op)(x, Max(tuple(range(x.ndim)))(op.violations(x))),)


def _only_readers_of_matmuls(graph: Graph) -> dict[int, int]:
    """For each matmul that just one operation reads, the number of that operation."""
    matmuls = {number for number, op in enumerate(graph.ops) if isinstance(op, Matmul)}
    if not matmuls:
        return {}
    uses = Counter((*graph.sources, *graph.outputs))
    return {
        sources[0]: number
        for number, (_, sources) in enumerate(graph.rows())
        if len(sources) == 1 and sources[0] in matmuls and uses[sources[0]] == 1
    }


def _has_shortcut(reader: Primitive, a: Node) -> bool:
    if isinstance(reader, Permute):
        return reader.order[-1] == a.ndim - 2
    return isinstance(reader, Sum) and bool(reader.axes) and max(reader.axes) < a.ndim - 2


@cache
def _shortcut_of(matmul: Matmul) -> Callable[..., Sequence[Node]]:
    return partial(_shortcut, matmul)


def _shortcut(matmul: Matmul, reader: Permute | Sum, a: Node, b: Node) -> Sequence[Node]:
    """`reader(a @ b)`, straight from the operands."""
    rank = a.ndim
    if isinstance(reader, Permute):
        # A weight's gradient then has the weight's layout.
        swap = {rank - 2: rank - 1, rank - 1: rank - 2}
        order = tuple(swap.get(axis, axis) for axis in reader.order)
        return (permute(matmul(transpose(b), transpose(a)), order),)
    # A sum of products is one deeper product.
    rows, columns = reshape(a, (*a.shape, 1)), reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))
    total = Contract((*reader.axes, rank - 1), matmul.precision)(rows, columns)
    return (reshape(total, (*total.shape[:-2], total.shape[-1])),)
