"""Tensors as Python numbers, NumPy arrays and pickles."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.ir.dtypes import as_dtype, bfloat16
from rushlight.ir.errors import DTypeError, GradientError, ShapeError
from rushlight.ir.modes import grad_enabled
from rushlight.ir.ops.identities import detached
from rushlight.lazy.exchange import upload
from rushlight.runtime import devices
from rushlight.tensors import laziness
from rushlight.tensors.operands import wrap
from rushlight.tensors.tensor import Tensor

_NEED_NO_VALUES = (np.shape, np.ndim, np.size, np.iscomplexobj, np.isrealobj, np.result_type)

# The ufuncs behind an array's operators, and the method of a tensor on the right of each.
_COMPARISONS: dict[np.ufunc, str] = {
    np.equal: "__eq__",
    np.not_equal: "__ne__",
    np.less: "__gt__",
    np.less_equal: "__ge__",
    np.greater: "__lt__",
    np.greater_equal: "__le__",
}
_REFLECTIONS: dict[np.ufunc, str] = {
    **_COMPARISONS,
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
    np.divide: "__rtruediv__",
    np.floor_divide: "__rfloordiv__",
    np.remainder: "__rmod__",
    np.divmod: "__rdivmod__",
    np.power: "__rpow__",
    np.matmul: "__rmatmul__",
    np.bitwise_and: "__rand__",
    np.bitwise_or: "__ror__",
    np.bitwise_xor: "__rxor__",
    np.left_shift: "__rlshift__",
    np.right_shift: "__rrshift__",
}


def item(x: Tensor, wanted: str = "item") -> Any:
    if x.shape and x.size != 1:
        raise ShapeError(
            f"{wanted} needs a tensor with one element",
            got={"shape": x.shape},
            hint="Use any() or all()." if wanted == "bool" else None,
        )
    return laziness.only_element(x)


def index(x: Tensor) -> int:
    if x.shape or not x.dtype.is_integer:
        raise DTypeError(
            "only an integer tensor with no axes can be used as an integer",
            got={"shape": x.shape, "dtype": x.dtype},
        )
    return int(item(x))


def refuse_tracked(x: Tensor, operation: str) -> None:
    if x.requires_grad and grad_enabled.get():
        raise GradientError(
            f"{operation} would lose this tensor's gradient unseen",
            hint="Use x.detach() or x.numpy() to take only the values.",
        )


def untracked_values(x: Tensor, operation: str) -> NDArray[Any]:
    refuse_tracked(x, operation)
    return x.numpy()


def to_array(x: Tensor, dtype: Any, copy: bool | None) -> NDArray[Any]:
    return np.array(untracked_values(x, "conversion to NumPy"), dtype, copy=copy)


def call_numpy(function: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
    """A NumPy function on the values of its tensor arguments."""

    def plain(given: Any) -> Any:
        if isinstance(given, list | tuple | deque):
            return (tuple if isinstance(given, tuple) else list)(map(plain, given))
        if not isinstance(given, Tensor):
            return given
        if function in _NEED_NO_VALUES:
            return np.broadcast_to(np.zeros((), given.dtype.numpy), given.shape)
        return to_array(given, None, None)

    return function(*plain(args), **{name: plain(value) for name, value in options.items()})


def call_ufunc(ufunc: Any, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """`array + x` is a tensor. Any other use of a ufunc, as in `array += x`, is NumPy's own."""
    written = inputs[:1] if method == "at" else options.get("out", ())
    if any(isinstance(x, Tensor) for x in written):
        raise DTypeError(
            f"np.{ufunc.__name__} cannot write into a tensor", hint="Use x[...] = result."
        )
    reflection = _REFLECTIONS.get(ufunc) if method == "__call__" and not options else None
    if reflection is None or not isinstance(inputs[0], np.ndarray | np.generic):
        return call_numpy(getattr(ufunc, method), inputs, options)
    left, right = inputs
    if isinstance(left, np.ndarray) and ufunc in _COMPARISONS and not left.shape:
        left = left[()]  # NumPy makes an array of a scalar before it compares.
    return getattr(right, reflection)(left)


def reduce_for_pickle(x: Tensor) -> tuple[Any, ...]:
    """The values, the flag and a subclass's attributes, but no history and no gradient."""
    array = np.asarray(x.numpy(), order="C")
    # NumPy pickles only its own dtypes by name.
    values = array.view(np.uint16) if x.dtype is bfloat16 else array
    state = (values, x.dtype, str(x.device), x.requires_grad, getattr(x, "__dict__", None))
    return object.__new__, (type(x),), state


def restore(x: Tensor, state: tuple[Any, ...] | dict[str, Any]) -> None:
    """Fill an unpickled tensor. Version 0.1.0 gives a subclass's attributes by themselves."""
    if isinstance(state, dict):
        vars(x).update(state)
        return
    values, dtype, device, requires_grad, attributes = state
    array = values.view(dtype.numpy) if as_dtype(values.dtype) is not dtype else values
    x._cell, x._view = wrap(upload(array, devices.resolve(device)))._cell, None
    x.requires_grad_(requires_grad)
    if attributes:
        vars(x).update(attributes)


def duplicate(x: Tensor, copy_of: Callable[[Any], Any]) -> Tensor:
    """A leaf of the same class with the same values and flag, and `copy_of` its other state."""
    twin = type(x)._of(detached(x._node)).requires_grad_(x.requires_grad)
    if x.grad is not None:
        twin.grad = wrap(detached(x.grad._node))
    if state := getattr(x, "__dict__", None):
        vars(twin).update(copy_of(state))
    return twin
