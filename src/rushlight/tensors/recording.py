"""Functions that are recorded once for each signature, and from then on cost one node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, wraps
from typing import Any, TypeVar, cast

from rushlight.ir.dtypes import DType
from rushlight.ir.errors import TraceError
from rushlight.ir.graph import Graph
from rushlight.ir.modes import Trace, active_trace, grad_enabled, setting, watcher
from rushlight.ir.node import LIVE, Node, now
from rushlight.ir.ops.control.calls import Call
from rushlight.ir.ops.sources import DATA, argument
from rushlight.ir.shapes import Shape
from rushlight.tensors.operands import common_device, wrap
from rushlight.tensors.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

# Room for each parameter shape of a large model.
_SIGNATURES = 512


def fused(function: Function) -> Function:
    """Record `function` once for each combination of shapes, dtypes and other arguments.

    This saves Python time and nothing else. The function must be pure: it takes tensors and
    hashable options, draws no random numbers, reads no values, writes to nothing and returns a
    tensor or a tuple of them. A number that changes between calls must be a 0-d tensor. Its
    gradient computes its intermediates again, so it should contain no matmul.
    """
    results_of = fused_nodes(function)

    @wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        results = results_of(*args, **options)
        return wrap(results) if isinstance(results, Node) else tuple(map(wrap, results))

    return cast(Function, call)


def fused_nodes(function: Callable[..., Any]) -> Callable[..., Any]:
    """`fused`, for a caller that wants the results as nodes."""
    name = function.__name__.strip("_")

    @lru_cache(_SIGNATURES)
    def recorded(signature: tuple[Any, ...], names: tuple[str, ...]) -> tuple[Call, bool]:
        is_single = False

        def flat(*tensors: Tensor) -> Sequence[Tensor]:
            nonlocal is_single
            remaining = iter(tensors)
            given = [next(remaining) if kind is Tensor else detail for kind, detail in signature]
            split = len(given) - len(names)
            results = function(*given[:split], **dict(zip(names, given[split:], strict=True)))
            is_single = isinstance(results, Tensor)
            return (results,) if is_single else tuple(results)

        graph = record(name, flat, [detail for kind, detail in signature if kind is Tensor])
        return Call(graph, name), is_single

    def call(*args: Any, **options: Any) -> Any:
        nodes, signature = [], []
        for x in (*args, *options.values()) if options else args:
            if isinstance(x, Tensor):
                node = x._node
                nodes.append(node)
                signature.append((Tensor, (node.shape, node.dtype, node.device)))
            else:
                signature.append((type(x), x))
        op, single = recorded(tuple(signature), tuple(options))
        results = op.results(*nodes)
        return results[0] if single else results

    return call


class _Pure(Trace):
    """Refuses what a recording that is used again could not repeat."""

    def __init__(self, transform: str) -> None:
        super().__init__(transform)
        self.start = now()

    def before_write(self, cell: Any) -> None:
        if cell.node.serial <= self.start:
            raise TraceError(f"{self.transform} may not write to a tensor from outside")

    def reserve_random(self, generator: Any, count: int, device: str = "cpu") -> None:
        raise TraceError(f"{self.transform} may not draw random numbers", hint="Pass them in.")


def record(
    name: str, function: Callable[..., Sequence[Tensor]], types: Sequence[tuple[Shape, DType, str]]
) -> Graph:
    """The graph of a pure function of tensors of `types`, with those that are floats tracked."""
    trace = _Pure(name)
    arguments = tuple(argument(*declared) for declared in types)
    common_device(name, *arguments)
    for x in arguments:
        x.history = LIVE if x.dtype.is_inexact else None
    with setting(active_trace, trace), setting(watcher, None), setting(grad_enabled, True):
        tensors = [wrap(x) for x in arguments]
        graph = Graph(arguments, tuple(y._node for y in function(*tensors)))
    if any(x._node is not given for x, given in zip(tensors, arguments, strict=True)):
        raise TraceError(f"{name} may not write to its arguments", hint="Write to a .copy().")
    if any(node.serial <= trace.start or node.op is DATA for node in graph.nodes):
        raise TraceError(f"{name} uses data that is not among its arguments", hint="Pass it in.")
    return graph
