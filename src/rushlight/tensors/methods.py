"""Methods made from array functions that do not exist yet when `Tensor` is being defined."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

import numpy as np

from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.ir.node import Node
from rushlight.ir.ops.identities import detached
from rushlight.ir.ops.pointwise import TABLE
from rushlight.ir.ops.pointwise import cast as cast_node
from rushlight.ir.ops.sources import SCALAR
from rushlight.tensors.handle import Handle

if TYPE_CHECKING:
    from rushlight.tensors.operands import Operand
    from rushlight.tensors.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])
Binary: TypeAlias = "Callable[[Operand, Operand], Tensor]"

# Any other type gets its own turn at an operator. Lists are here so that they raise with a hint,
# where `x == [1, 2]` would otherwise be quietly false.
_OPERANDS: Any = (Handle, float, int, complex, np.generic, np.ndarray, list, tuple)
_ARITHMETIC = {name: TABLE[name] for name in ("add", "subtract", "multiply", "divide")}


class _Late:
    """Replaces itself in its class by the function that `find` gives, when first used."""

    def __init__(self, find: Callable[[], Callable[..., Any]]) -> None:
        self._find = find

    def __set_name__(self, owner: type, name: str) -> None:
        self._owner, self._name = owner, name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        function = self._find()
        setattr(self._owner, self._name, function)
        return function.__get__(instance, owner)


def method(find: Callable[[], Function]) -> Function:
    """The function itself as a method."""
    return cast(Function, _Late(find))


def operator(find: Callable[[], Binary]) -> Binary:
    """`self + other`."""
    return method(lambda: _operator(find(), is_reflected=False))


def reflected(find: Callable[[], Binary]) -> Binary:
    """`other + self`."""
    return method(lambda: _operator(find(), is_reflected=True))


def _operator(function: Binary, *, is_reflected: bool) -> Binary:
    def general(self: Any, other: Any, /) -> Any:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        return function(other, self) if is_reflected else function(self, other)

    op = _ARITHMETIC.get(function.__name__)
    if op is None:
        return general

    def arithmetic(self: Any, other: Any, /) -> Any:
        """Floats with their like, or wide ones with a number, need no promotion."""
        a, kind = self._cell.node, type(other)
        if self._view is not None or not a.dtype.is_float:
            return general(self, other)
        if (kind is float or kind is int) and a.dtype.itemsize > 2:
            b = Node(SCALAR, (), (), a.dtype, a.device, float(other))
        elif kind is type(self) and other._view is None:
            b = other._cell.node
            if b.shape != a.shape or b.dtype is not a.dtype or b.device != a.device:
                return general(self, other)
        else:
            return general(self, other)
        return wrap(Node(op, (b, a) if is_reflected else (a, b), a.shape, a.dtype, a.device))

    from rushlight.tensors.operands import wrap

    return arithmetic


def in_place(find: Callable[[], Binary]) -> Binary:
    """`self += other`, which keeps the shape and the dtype."""

    def update(self: Any, other: Any, /) -> Any:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        function, dtype = find(), self.dtype
        result = function(self, other)._node
        if result.shape != self.shape:
            raise ShapeError(
                f"{function.__name__} in place cannot change the shape",
                got={"tensor": self.shape, "result": result.shape},
            )
        if result.dtype.kind != dtype.kind and not (result.dtype.is_integer and dtype.is_integer):
            raise DTypeError(
                f"{function.__name__} in place cannot change the kind of dtype",
                got={"tensor": dtype, "result": result.dtype},
                hint="Assign the result instead, as in x = x / 2.",
            )
        result = cast_node(result, dtype)
        # A leaf may be updated from its own values, but not from another history.
        self._write(result, other._node if isinstance(other, Handle) else detached(result))
        return self

    return update
