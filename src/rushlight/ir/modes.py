"""How operations are being recorded. Each thread has its own modes."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar, Token, copy_context
from functools import wraps
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

if TYPE_CHECKING:
    from rushlight.ir.dtypes import DType
    from rushlight.ir.tracer import Trace

P = ParamSpec("P")
T = TypeVar("T")


class Sealed:
    """An object that a trace does not look into, unless its methods ask with `Trace.watch`."""

    __slots__ = ()


class GradientWatcher:
    """A `watcher` that the reverse pass also shows each `share` of a gradient that `node` gives."""

    def see_gradient(self, node: Any, share: Any) -> None:
        raise NotImplementedError


# Whether new nodes join the gradient history of their inputs.
grad_enabled: ContextVar[bool] = ContextVar("grad_enabled", default=True)
# What new products of float32 round their operands to, if anything.
product_precision: ContextVar[DType | None] = ContextVar("product_precision", default=None)
active_trace: ContextVar[Trace | None] = ContextVar("active_trace", default=None)
# Shown each node that becomes a tensor's value, for debugging and profiling.
watcher: ContextVar[Callable[[Any], None] | None] = ContextVar("watcher", default=None)


class setting(Generic[T]):  # noqa: N801
    """A context in which a mode has another value."""

    __slots__ = ("_mode", "_token", "_value")
    _token: Token[T]

    def __init__(self, mode: ContextVar[T], value: T) -> None:
        self._mode, self._value = mode, value

    def __enter__(self) -> None:
        self._token = self._mode.set(self._value)

    def __exit__(self, *_: object) -> None:
        self._mode.reset(self._token)


def sparing_modes(function: Callable[P, T]) -> Callable[P, T]:
    """`function`, which cannot leave its caller's modes changed.

    A `with` block alone cannot promise that, since Ctrl-C may land inside its `__exit__`.
    """

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return copy_context().run(function, *args, **kwargs)

    return call
