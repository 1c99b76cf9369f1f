"""Methods made from array functions that do not exist yet when `Tensor` is being defined."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import update_wrapper, wraps
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

import numpy as np

from rushlight.ir.dtypes import bool_
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.ir.node import Node
from rushlight.ir.ops.identities import detached
from rushlight.ir.ops.pointwise import TABLE
from rushlight.ir.ops.pointwise import cast as cast_node
from rushlight.ir.ops.sources import SCALAR
from rushlight.ir.symbols import Symbol
from rushlight.tensors import late
from rushlight.tensors.handle import Handle

if TYPE_CHECKING:
    from rushlight.tensors.operands import Operand
    from rushlight.tensors.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])
Binary: TypeAlias = "Callable[[Operand, Operand], Tensor]"

# Any other type gets its own turn at an operator. Lists are here so that they raise with a hint,
# where `x == [1, 2]` would otherwise be quietly false.
_OPERANDS: Any = (Handle, float, int, complex, np.generic, np.ndarray, list, tuple, Symbol)


def method(find: Callable[[], Function]) -> Function:
    """The function that `find` gives as a method, with its docstring and its signature."""
    function: Any = None

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        # Python makes a plain call several times faster than one that unpacks.
        return function(self, *args, **kwargs) if args or kwargs else function(self)

    @late.when_bound
    def bind() -> None:
        nonlocal function
        update_wrapper(call, function := find())
        call.__module__, call.__qualname__ = "rushlight", f"Tensor.{call.__name__}"

    return cast(Function, call)


def operator(find: Callable[[], Binary], *, is_reflected: bool = False) -> Binary:
    """`self + other`."""
    function: Any = None

    def general(self: Any, other: Any, /) -> Any:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        return function(other, self) if is_reflected else function(self, other)

    @late.when_bound
    def bind() -> None:
        nonlocal function
        function = find()

    return general


def reflected(find: Callable[[], Binary]) -> Binary:
    """`other + self`."""
    return operator(find, is_reflected=True)


def arithmetic(name: str, *, is_reflected: bool = False) -> Binary:
    """The operator for the elementwise function `name`, with a short cut for the common cases."""
    general: Any = operator(lambda: getattr(late.elementwise, name), is_reflected=is_reflected)
    op = TABLE[name]
    wrap: Any = None

    def call(self: Any, other: Any, /) -> Any:
        # Floats with their like, or wide ones with a number, need no promotion.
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
        inputs = (b, a) if is_reflected else (a, b)
        return wrap(Node(op, inputs, a.shape, a.dtype, a.device))

    @late.when_bound
    def bind() -> None:
        nonlocal wrap
        wrap = late.operands.wrap

    return call


def in_place(find: Callable[[], Binary]) -> Binary:
    """`self += other`, which keeps the shape and the dtype."""

    def update(self: Any, other: Any, /) -> Any:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        function = find()
        return _overwritten(function.__name__, self, function(self, other)._node, (other,))

    return update


def writing(function: Callable[..., Tensor], name: str) -> Callable[..., Tensor]:
    """PyTorch's method `name`, such as `add_`, which writes the result of `function` in place."""

    @wraps(function)
    def update(self: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
        late.subscripts.refuse_snapshot(self)
        result = function(self, *args, **kwargs)._node
        if result.dtype is bool_:
            result = cast_node(result, self.dtype)
        return _overwritten(name, self, result, (*args, *kwargs.values()))

    update.__module__, update.__name__, update.__qualname__ = "rushlight", name, f"Tensor.{name}"
    update.__doc__ = f"Write the result in place, and give the tensor. {function.__doc__}"
    return update


def _overwritten(operation: str, x: Tensor, result: Node, operands: Sequence[Any]) -> Tensor:
    dtype = x.dtype
    if result.shape != x.shape:
        raise ShapeError(
            f"{operation} in place cannot change the shape",
            got={"tensor": x.shape, "result": result.shape},
        )
    if result.dtype.kind != dtype.kind and not (result.dtype.is_integer and dtype.is_integer):
        raise DTypeError(
            f"{operation} in place cannot change the kind of dtype",
            got={"tensor": dtype, "result": result.dtype},
            hint="Assign the result instead, as in x = x / 2.",
        )
    result = cast_node(result, dtype)
    # A leaf may be updated from its own values, but not from another history.
    for other in operands:
        if isinstance(other, Handle) and (source := other._node).tracked:
            break
    else:
        source = detached(result)
    x._write(result, source)
    return x
