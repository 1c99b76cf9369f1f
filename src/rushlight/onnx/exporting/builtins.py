"""`len`, `min` and `max` for symbols. Python's own give a plain int, or choose once for all."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from inspect import unwrap
from typing import Any

from rushlight.ir.symbols import Symbol, larger, smaller
from rushlight.tensors.tensor import Tensor


def _length(x: Any) -> int:
    return x.shape[0] if isinstance(x, Tensor) and x.ndim else len(x)


def _extreme(plain: Callable[..., Any], of_two: Any, *items: Any, **options: Any) -> Any:
    if len(items) > 1 and Symbol in map(type, items) and not options:
        return reduce(of_two, items)
    return plain(*items, **options)


_VERSIONS = {
    "len": _length,
    "min": partial(_extreme, min, smaller),
    "max": partial(_extreme, max, larger),
}


@contextmanager
def symbolic_builtins(functions: Iterable[Any]) -> Iterator[None]:
    """Shadow them in the files of `functions`. On all but symbols they act as before."""
    added = []
    try:
        for function in functions:
            scope = getattr(unwrap(function), "__globals__", {})
            for name in _VERSIONS.keys() - scope.keys():
                if not scope.get("__name__", "").startswith("rushlight."):
                    added.append((scope, name))
                    scope[name] = _VERSIONS[name]
        yield
    finally:
        for scope, name in added:
            scope.pop(name, None)
