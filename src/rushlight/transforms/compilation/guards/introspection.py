"""Looking into any object without running its code."""

from __future__ import annotations

import gc
import sys
import threading
import types
from array import array
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from functools import lru_cache, partial
from types import FunctionType
from typing import Any
from weakref import ref

import numpy as np

from rushlight.compat.device import Device
from rushlight.ir.dtypes import DType
from rushlight.transforms.compilation.guards.checks import PLAIN
from rushlight.transforms.compilation.guards.purity import is_native, is_pure, is_trusted_module

LRU_CACHE: type = type(lru_cache(len))
_LAZY_IMPORT = getattr(types, "LazyImportType", None)  # Since Python 3.15.


def is_a(x: object, kinds: Any) -> bool:
    """`isinstance`, without asking a proxy what it pretends to be."""
    return issubclass(type(x), kinds)


def is_constant(x: object) -> bool:
    """A subclass of a plain type may have attributes, and a NumPy record is a view."""
    if type(x) is _LAZY_IMPORT:  # Its first use replaces it, which a guard notices.
        return True
    return (
        is_a(x, PLAIN) and not is_a(x, np.void) and (is_native(type(x)) or is_a(x, (DType, Device)))
    )


def is_observed(function: object) -> bool:
    return type(function) is FunctionType and not is_trusted_module(
        function.__globals__.get("__name__")
    )


def is_library_function(x: object) -> bool:
    """Whether `x` is a trusted function that wraps no other. Its closure holds only caches."""
    while type(x) is FunctionType and "__wrapped__" in vars(x):
        x = vars(x)["__wrapped__"]
    return type(x) is FunctionType and not is_observed(x) and "<locals>" not in x.__qualname__


def is_opaque(x: Any) -> bool:
    """Whether `x` keeps state in native code, or leads to the whole interpreter."""
    kind = type(x)
    if kind is dict:
        return x is sys.modules or "__builtins__" in x
    return not is_pure(kind) or (hasattr(kind, "__next__") and is_native(kind))


def is_overridden(kind: type, name: str) -> bool:
    return any(name in vars(x) and not is_trusted_module(x.__module__) for x in kind.__mro__)


def attributes_of(x: Any) -> dict[str, Any] | None:
    try:
        found = vars(x) if is_a(x, threading.local) else object.__getattribute__(x, "__dict__")
    except AttributeError:
        return None
    return found if isinstance(found, dict) else None


def members_of(kind: type) -> Any:
    """The dict behind `vars(kind)`, which is as quick to check as any other."""
    return gc.get_referents(vars(kind))[0]


def reader_of(x: Any) -> Callable[[], Any] | None:
    """A function that gives what a native holder has in it now."""
    if is_a(x, np.ndarray):
        return lambda: (x.shape, x.dtype.str, tuple(x.flat) if x.dtype == object else x.tobytes())
    if is_a(x, array | bytearray | memoryview | np.void):
        return lambda: memoryview(x).tobytes()
    if is_a(x, ContextVar):
        return lambda: (copy_context().get(x), *gc.get_referents(x))
    if type(x) is LRU_CACHE:
        return tuple if is_trusted_module(x.__module__) else partial(_cached, x)
    return x if is_a(x, ref) else None


def _cached(cache: Any) -> tuple[Any, ...]:
    """The results in an `lru_cache`. One that a trace puts there would pass for a constant."""
    parts = [x for x in gc.get_referents(cache) if x is not vars(cache) and not is_a(x, type)]
    if cache.cache_parameters()["maxsize"] is not None:  # Its dict holds only links.
        parts = [x for x in parts if type(x) is not dict or not _holds_links(x)]
    return tuple(sorted(parts, key=id))


def _holds_links(table: dict[Any, Any]) -> bool:
    return any(type(x).__name__ == "_lru_list_elem" for x in table.values())


def name_of(x: object) -> str:
    return x.__name__ if isinstance(x, type) else type(x).__name__
