"""Functions that are recorded once for each signature, and from then on cost one node."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, wraps
from itertools import chain, islice, repeat
from typing import Any, NamedTuple, TypeVar, cast

from rushlight.ir.dtypes import DType
from rushlight.ir.errors import TraceError
from rushlight.ir.generalize import Note, Recordings
from rushlight.ir.graph import Graph, Subgraph
from rushlight.ir.modes import product_precision
from rushlight.ir.node import Node
from rushlight.ir.ops.control.calls import Call
from rushlight.ir.ops.sources import DATA
from rushlight.ir.shapes import Shape
from rushlight.ir.tracer import Trace, traced, tracked_type
from rushlight.tensors.operands import common_device, wrap
from rushlight.tensors.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

# Room for each parameter shape of a large model.
SIGNATURES = 512

# The kind and the detail of each argument, which for a tensor is its type; the keywords; and the
# precision of products.
Signature = tuple[tuple[tuple[type, Any], ...], tuple[str, ...], DType | None]


def recorded_once(function: Function) -> Function:
    """`rl.fused` for the library's own formulas, which read no state and so need no guards."""
    name = function.__name__.strip("_")

    @lru_cache(SIGNATURES)
    def for_kind(kind: Signature) -> Recordings:
        return Recordings()

    @lru_cache(SIGNATURES)
    def recorded(signature: Signature) -> Recorded:
        # New shapes take the graph that others had, with their own extents in it.
        shapes = [detail[0] for kind, detail in signature[0] if kind is Tensor]
        kind = _with_extents(signature, repeat(None))
        graph, (is_single,) = for_kind(kind).find(
            [*chain.from_iterable(shapes)],
            lambda extents: _graph_of(name, function, _with_extents(signature, iter(extents))),
        )
        return Recorded(Call(graph, name), is_single)

    def nodes(*args: Any, **options: Any) -> Node | tuple[Node, ...]:
        inputs, signature = signature_of(args, options)
        return recorded(signature)(inputs)

    @wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        inputs, signature = signature_of(args, options)
        return as_tensors(recorded(signature)(inputs))

    call.nodes = nodes  # type: ignore[attr-defined]
    return cast(Function, call)


def signature_of(args: tuple[Any, ...], options: dict[str, Any]) -> tuple[list[Node], Signature]:
    """The values of the tensors among the arguments, and all else that a recording depends on."""
    nodes, entries = [], []
    for x in (*args, *options.values()) if options else args:
        if isinstance(x, Tensor):
            nodes.append(node := x._node)
            entries.append((Tensor, (node.shape, node.dtype, node.device)))
        else:
            entries.append((type(x), x))
    return nodes, (tuple(entries), tuple(options), product_precision.get())


def _with_extents(signature: Signature, extents: Iterator[Any]) -> Signature:
    entries = [
        (kind, (tuple(islice(extents, len(x[0]))), *x[1:]) if kind is Tensor else x)
        for kind, x in signature[0]
    ]
    return tuple(entries), *signature[1:]


def as_tensors(results: Node | tuple[Node, ...]) -> Tensor | tuple[Tensor, ...]:
    return tuple(map(wrap, results)) if isinstance(results, tuple) else wrap(results)


class Recorded(NamedTuple):
    """A function of tensors as one primitive."""

    call: Call
    is_single: bool

    @classmethod
    def of(cls, name: str, function: Callable[..., Any], signature: Signature) -> Recorded:
        graph, (is_single,) = _graph_of(name, function, signature)
        return cls(Call(graph, name), is_single)

    def __call__(self, inputs: list[Node]) -> Node | tuple[Node, ...]:
        results = self.call.results(*inputs)
        return results[0] if self.is_single else results


def _graph_of(name: str, function: Callable[..., Any], signature: Signature) -> tuple[Graph, Note]:
    """What `function` records, and whether it gives one tensor and no tuple."""
    (entries, keywords, _), is_single = signature, False

    def flat(*tensors: Tensor) -> Sequence[Tensor]:
        nonlocal is_single
        remaining = iter(tensors)
        given = [next(remaining) if kind is Tensor else detail for kind, detail in entries]
        split = len(given) - len(keywords)
        results = function(*given[:split], **dict(zip(keywords, given[split:], strict=True)))
        is_single = isinstance(results, Tensor)
        return (results,) if is_single else tuple(results)

    graph = record(name, flat, [detail for kind, detail in entries if kind is Tensor])
    return graph.freeze(), (is_single,)


class NeedsEachStep(Exception):  # noqa: N818
    """One recording cannot stand for all the steps of this `scan`, so they run one by one."""


class Pure(Trace):
    """Refuses what a recording that is used again could not repeat."""

    def before_write(self, cell: Any) -> None:
        if cell.node.serial <= self.start:
            raise TraceError(f"{self.transform} may not write to a tensor from outside")

    def reserve_random(self, generator: Any, count: int, device: str = "cpu") -> None:
        raise TraceError(f"{self.transform} may not draw random numbers", hint="Pass them in.")


def record(
    name: str, function: Callable[..., Sequence[Tensor]], types: Sequence[tuple[Shape, DType, str]]
) -> Subgraph:
    """What a pure function records on tensors of `types`, with those that are floats tracked."""

    def on_nodes(*arguments: Node) -> list[Node]:
        common_device(name, *arguments)
        tensors = [wrap(x) for x in arguments]
        outputs = [y._node for y in function(*tensors)]
        if any(x._node is not given for x, given in zip(tensors, arguments, strict=True)):
            raise TraceError(f"{name} may not write to its arguments", hint="Write to a .copy().")
        return outputs

    graph = traced(trace := Pure(name), on_nodes, [tracked_type(*x) for x in types])
    if any(node.serial <= trace.start or node.op is DATA for node in graph.nodes):
        raise TraceError(f"{name} uses data that is not among its arguments", hint="Pass it in.")
    return graph
