"""`fused`: a pure function as one node, recorded again when the state that it uses changes."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial, wraps
from typing import Any, TypeVar, cast

from rushlight.ir.modes import active_trace
from rushlight.tensors.recording import SIGNATURES, Recorded, Signature, as_tensors, signature_of
from rushlight.tensors.tensor import Tensor
from rushlight.transforms.compilation.guards.observer import Observer
from rushlight.transforms.modules import require_callable

Function = TypeVar("Function", bound=Callable[..., Any])


def fused(function: Function) -> Function:
    """Record `function` once for each combination of shapes, dtypes, other arguments and state.

    This saves Python time and nothing else. The function must be pure: it takes tensors and
    hashable options, draws no random numbers, reads no values, writes to nothing and returns a
    tensor or a tuple of them. A number that changes between calls must be a 0-d tensor. Its
    gradient computes its intermediates again, so it should contain no matmul.
    """
    require_callable("fused", function)
    name = getattr(function, "__name__", type(function).__name__).strip("_")

    @lru_cache(SIGNATURES)
    def latest(signature: Signature, spelling: str) -> list[Any]:
        """The last recording that can be used again, and its guards."""
        return []

    def recorded(signature: Signature) -> Recorded:
        if active_trace.get() is not None:
            # The trace around it has to see what the function reads.
            return Recorded.of(name, function, signature)
        options = [x for kind, x in signature[0] if kind is not Tensor]
        # 0.0 equals -0.0, and (1,) equals (1.0,).
        kept = latest(signature, repr([x for x in options if isinstance(x, float | tuple)]))
        for earlier, guards in kept:
            if guards.broken() is None:
                return cast(Recorded, earlier)
        observer = Observer()
        fresh = Recorded.of(name, partial(_observed, observer, function, options), signature)
        if observer.obstacle() is None and (guards := observer.guards()).broken() is None:
            kept[:] = [(fresh, guards)]
        return fresh

    @wraps(function, updated=())
    def call(*args: Any, **options: Any) -> Any:
        nodes, signature = signature_of(args, options)
        return as_tensors(recorded(signature)(nodes))

    return cast(Function, call)


def _observed(
    observer: Observer,
    function: Callable[..., Any],
    objects: list[Any],
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    return observer.run(function, args, kwargs, objects)
