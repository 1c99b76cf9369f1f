"""Transforming a module so that it stays one. This layer knows modules only by their shape."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.ir.errors import DTypeError


def require_callable(transform: str, function: object) -> None:
    if not callable(function):
        raise DTypeError(f"{transform} needs a function or a module, not {type(function).__name__}")


def is_module(x: object) -> bool:
    return hasattr(type(x), "forward") and hasattr(x, "__dict__")


def subclass(kind: type, again: Callable[[Any], Any], **members: Any) -> type:
    """`kind` with other `members`. A copy of an instance is made plainly, and given to `again`."""

    def reduce(self: Any, protocol: int) -> Any:
        return again, (sharing_attributes(kind, self),)

    members.update(__reduce_ex__=reduce, __module__=kind.__module__)
    return type(kind.__name__, (kind,), members)


def sharing_attributes(kind: type, module: object) -> Any:
    """An instance of `kind` with the very attributes of `module`."""
    twin: Any = object.__new__(kind)
    object.__setattr__(twin, "__dict__", module.__dict__)
    return twin
