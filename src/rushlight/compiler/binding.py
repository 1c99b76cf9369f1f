"""From what was planned with symbols to the same thing for one set of extents."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from operator import is_not
from typing import Any, TypeVar, cast

from rushlight.compiler.ir.kernels import BodyKernel, Instruction
from rushlight.compiler.passes.settle import settled
from rushlight.ir.dtypes import DType
from rushlight.ir.families import filled
from rushlight.ir.node import Node
from rushlight.ir.ops.sources import argument
from rushlight.ir.primitive import Primitive
from rushlight.ir.symbols import Symbol

T = TypeVar("T")

# These hold no symbols, and nor does a kernel's body.
_PLAIN = frozenset({int, bool, str, type(None), DType})


def bound(thing: T, values: Any) -> T:
    """`thing`, with `values[symbol.slot]` for each symbol in it. What has none stays the same."""
    return _substituted(thing, lambda x: values[x.slot], settled)


def slots_in(thing: Any) -> list[int]:
    """Those of the symbols in `thing`."""
    slots: dict[int, None] = {}
    _substituted(thing, lambda x: slots.setdefault(x.slot) or x, lambda kernel: kernel)
    return [*slots]


def _substituted(
    thing: T, value_of: Callable[[Symbol], Any], finish: Callable[[BodyKernel], BodyKernel]
) -> T:
    done: dict[int, Any] = {}

    def visit(x: Any) -> Any:
        if type(x) is Symbol:
            return value_of(x)
        if type(x) in _PLAIN or (type(x) is tuple and x and type(x[0]) is Instruction):
            return x
        if id(x) not in done:
            done[id(x)] = x, rebuilt(x)  # `x` is kept, so that its id stays its own.
        return done[id(x)][1]

    def changed(items: Any) -> list[Any] | None:
        new = [visit(item) for item in items]
        return new if any(map(is_not, new, items)) else None

    def rebuilt(x: Any) -> Any:
        if isinstance(x, Primitive):
            return filled(x.family, iter(new)) if (new := changed(x.extents)) else x
        if isinstance(x, Node):
            inputs = [argument(visit(y.shape), y.dtype, y.device) for y in x.inputs]
            return Node(visit(x.op), tuple(inputs), visit(x.shape), x.dtype, x.device)
        if isinstance(x, dict):
            return {visit(key): visit(value) for key, value in x.items()}
        if isinstance(x, tuple | list) and (new := changed(x)):
            return type(x)(*new) if hasattr(x, "_fields") else type(x)(new)
        if is_dataclass(x) and not isinstance(x, type):
            names = [field.name for field in fields(x)]
            if new := changed([getattr(x, name) for name in names]):
                y = replace(x, **dict(zip(names, new, strict=True)))
                return finish(y) if isinstance(y, BodyKernel) else y
        return x

    return cast(T, visit(thing))
