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
    return cast(T, _Substitution(lambda x: values[x.slot], settled).of(thing))


def slots_in(thing: Any) -> list[int]:
    """Those of the symbols in `thing`."""
    slots: dict[int, None] = {}
    _Substitution(lambda x: slots.setdefault(x.slot) or x, lambda kernel: kernel).of(thing)
    return [*slots]


class _Substitution:
    def __init__(
        self, value_of: Callable[[Symbol], Any], finish: Callable[[BodyKernel], BodyKernel]
    ) -> None:
        self._value_of, self._finish = value_of, finish
        # Each original is kept beside its result, so that its id stays its own.
        self._done: dict[int, tuple[Any, Any]] = {}

    def of(self, x: Any) -> Any:
        if type(x) is Symbol:
            return self._value_of(x)
        if type(x) in _PLAIN or (type(x) is tuple and x and type(x[0]) is Instruction):
            return x
        if id(x) not in self._done:
            self._done[id(x)] = x, self._rebuilt(x)
        return self._done[id(x)][1]

    def _changed(self, items: Any) -> list[Any] | None:
        new = list(map(self.of, items))
        return new if any(map(is_not, new, items)) else None

    def _rebuilt(self, x: Any) -> Any:
        if isinstance(x, tuple | list):
            if (new := self._changed(x)) is None:
                return x
            return type(x)(*new) if hasattr(x, "_fields") else type(x)(new)
        if isinstance(x, Primitive):
            return filled(x.family, iter(new)) if (new := self._changed(x.extents)) else x
        if isinstance(x, Node):
            inputs = [argument(self.of(y.shape), y.dtype, y.device) for y in x.inputs]
            return Node(self.of(x.op), tuple(inputs), self.of(x.shape), x.dtype, x.device)
        if isinstance(x, dict):
            return {self.of(key): self.of(value) for key, value in x.items()}
        if is_dataclass(x) and not isinstance(x, type):
            names = [field.name for field in fields(x)]
            if new := self._changed([getattr(x, name) for name in names]):
                y = replace(x, **dict(zip(names, new, strict=True)))
                return self._finish(y) if isinstance(y, BodyKernel) else y
        return x
