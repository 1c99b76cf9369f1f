"""Functions that are recorded once for each signature, and from then on cost one node."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, TypeVar, cast

from rushlight.array.operands import common_device, wrap
from rushlight.array.tensor import Tensor
from rushlight.graph.calls import Call
from rushlight.graph.functions import Graph
from rushlight.graph.modes import Trace, active_trace, grad_enabled, setting, watcher
from rushlight.graph.node import LIVE
from rushlight.graph.sources import argument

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

    @lru_cache(_SIGNATURES)
    def record(signature: tuple[Any, ...], names: tuple[str, ...]) -> tuple[Call, bool]:
        stand_ins, given = [], []
        with setting(active_trace, Trace(function.__name__)), setting(watcher, None):
            for kind, detail in signature:
                if kind is Tensor:
                    stand_ins.append(argument(*detail))
                    if stand_ins[-1].dtype.is_inexact:
                        stand_ins[-1].history = LIVE
                given.append(wrap(stand_ins[-1]) if kind is Tensor else detail)
            common_device(function.__name__, *stand_ins)
            split = len(given) - len(names)
            with setting(grad_enabled, True):
                results = function(*given[:split], **dict(zip(names, given[split:], strict=True)))
                single = isinstance(results, Tensor)
                outputs = tuple(x._node for x in ((results,) if single else results))
        return Call(Graph(tuple(stand_ins), outputs), function.__name__.strip("_")), single

    @wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        nodes, signature = [], []
        for x in (*args, *options.values()) if options else args:
            if isinstance(x, Tensor):
                node = x._node
                nodes.append(node)
                signature.append((Tensor, (node.shape, node.dtype, node.device)))
            else:
                signature.append((type(x), x))
        op, single = record(tuple(signature), tuple(options))
        results = op.results(*nodes)
        return wrap(results[0]) if single else tuple(map(wrap, results))

    return cast(Function, call)
