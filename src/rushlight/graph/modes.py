"""How operations are being recorded. Each thread has its own modes."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar, Token
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Trace:
    """A run of a function on stand-ins, during which nothing is evaluated.

    The array layer reports side effects to the active trace; this base class ignores them.
    """

    def __init__(self, transform: str) -> None:
        self.transform = transform

    def before_write(self, cell: Any) -> None:
        """`cell` is about to get a new value."""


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
