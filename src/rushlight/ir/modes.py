"""How operations are being recorded. Each thread has its own modes."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextvars import ContextVar, Token, copy_context
from functools import wraps
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

if TYPE_CHECKING:
    from rushlight.ir.dtypes import DType, Number
    from rushlight.ir.node import Node

P = ParamSpec("P")
T = TypeVar("T")


class Trace:
    """A run of a function on stand-ins, during which nothing is evaluated.

    The layers above report to the active trace what the function does besides computing. This
    base class hands each report to the trace around it, and otherwise ignores it.
    """

    def __init__(self, transform: str) -> None:
        self.transform = transform
        self.outer: Trace | None = active_trace.get()

    def before_write(self, cell: Any) -> None:
        """`cell` is about to get a new value."""
        if self.outer is not None:
            self.outer.before_write(cell)

    def before_change(self, cell: Any) -> None:
        """`cell` is about to get an alias, pass a write to its aliases, or switch its tracking."""
        if self.outer is not None:
            self.outer.before_change(cell)

    def before_grad(self, cell: Any, *, writing: bool) -> None:
        """The `.grad` of `cell` is about to be read or assigned."""
        if self.outer is not None:
            self.outer.before_grad(cell, writing=writing)

    def before_reverse(self, outputs: Collection[Node], targets: Collection[Node]) -> None:
        """Gradients are about to go from `outputs` to `targets`, or with none to every leaf."""
        if self.outer is not None:
            self.outer.before_reverse(outputs, targets)

    def before_seed(self) -> None:
        """A random generator is about to be made, seeded or given a state."""
        if self.outer is not None:
            self.outer.before_seed()

    def guard(self, getter: Callable[[], object]) -> None:
        """What is being recorded holds only while `getter()` stays equal to what it is now."""
        if self.outer is not None:
            self.outer.guard(getter)

    def forbid_replay(self, reason: str) -> None:
        """What is being recorded holds for this call alone."""
        if self.outer is not None:
            self.outer.forbid_replay(reason)

    def watch(self, obj: object, except_for: Collection[str] = ()) -> None:
        """What is being recorded depends on the attributes of `obj`, other than those named."""
        if self.outer is not None:
            self.outer.watch(obj, except_for)

    def number(self, getter: Callable[[], Number], dtype: DType, device: str) -> Node:
        """A 0-d node for a Python number that each replay asks `getter` for again."""
        if self.outer is not None:
            return self.outer.number(getter, dtype, device)
        from rushlight.ir.ops.sources import scalar

        return scalar(getter(), dtype, device)

    def reserve_random(self, generator: Any, count: int, device: str) -> tuple[Node, Node] | None:
        """The key and the first counter for `count` draws, or `None` to reserve them as usual."""
        return None if self.outer is None else self.outer.reserve_random(generator, count, device)


class Sealed:
    """An object that a trace does not look into, unless its methods ask with `Trace.watch`."""

    __slots__ = ()


# Whether new nodes join the gradient history of their inputs.
grad_enabled: ContextVar[bool] = ContextVar("grad_enabled", default=True)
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
