"""Methods made from array functions that do not exist yet when `Tensor` is being defined."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

import numpy as np

from rushlight.array.handle import Handle
from rushlight.graph.errors import DTypeError, ShapeError
from rushlight.graph.identities import detached
from rushlight.graph.pointwise import cast as cast_node

if TYPE_CHECKING:
    from rushlight.array.operands import Operand
    from rushlight.array.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])
Binary: TypeAlias = "Callable[[Operand, Operand], Tensor]"

# Any other type gets its own turn at an operator. Lists are here so that they raise with a hint,
# where `x == [1, 2]` would otherwise be quietly false.
_OPERANDS: Any = (Handle, float, int, complex, np.generic, np.ndarray, list, tuple)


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

    def forward(self: Any, other: Any, /) -> Any:
        return find()(self, other) if isinstance(other, _OPERANDS) else NotImplemented

    return forward


def reflected(find: Callable[[], Binary]) -> Binary:
    """`other + self`."""

    def backward(self: Any, other: Any, /) -> Any:
        return find()(other, self) if isinstance(other, _OPERANDS) else NotImplemented

    return backward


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
