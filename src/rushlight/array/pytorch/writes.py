"""What the methods that write in place need beyond the functions of the same names."""

from __future__ import annotations

from rushlight.array import api as rl
from rushlight.array.arrangement.manipulation import is_read_only
from rushlight.array.arrangement.subscripts import refuse_snapshot
from rushlight.array.pytorch.indexing import one_value
from rushlight.array.pytorch.views import diagonal
from rushlight.ir.errors import DTypeError, GradientError, ShapeError
from rushlight.ir.modes import active_trace
from rushlight.tensors.autograd import owns_grad
from rushlight.tensors.extension import become
from rushlight.tensors.operands import Operand
from rushlight.tensors.tensor import Tensor


def _assigned(x: Tensor, value: Tensor) -> Tensor:
    value = rl.broadcast_to(value, x.shape)
    # What was overwritten stays in the history, with a gradient of zero.
    x[...] = rl.where(True, value, x) if x.requires_grad and not x.is_leaf else value
    return x


def copy_(x: Tensor, /, src: Operand, non_blocking: bool = False) -> Tensor:
    """`x[...] = src`, from any dtype and device."""
    return _assigned(x, rl.asarray(src, x.dtype, device=x.device))


def fill_(x: Tensor, /, value: Operand) -> Tensor:
    """`x[...] = value`, for one number."""
    return _assigned(x, one_value("fill_", x, value))


def zero_(x: Tensor, /) -> Tensor:
    """`x[...] = 0`."""
    return fill_(x, 0)


def fill_diagonal_(x: Tensor, /, fill_value: float) -> Tensor:
    """Write one number along the diagonal of a matrix."""
    if x.ndim != 2:
        raise ShapeError("fill_diagonal_ needs a matrix", got={"shape": x.shape})
    fill_(diagonal(x), fill_value)
    return x


def detach_(x: Tensor, /) -> Tensor:
    """Drop the history of `x` itself."""
    if x.requires_grad and not owns_grad(x):
        raise GradientError("a view cannot be detached in place", hint="Use x = x.detach().")
    return x.requires_grad_(False)


def get_data(x: Tensor, /) -> Tensor:
    """`x.detach()`. Assigning to it makes `x` share the values of another tensor of its shape."""
    data = x.detach()
    if getattr(x, "_is_element", False) and not x._cell.is_variable:
        data._is_element = True
    return data


def set_data(x: Tensor, value: Tensor, /) -> None:
    if not isinstance(value, Tensor):
        raise DTypeError(f"data must be a tensor, not {type(value).__name__}")
    refuse_snapshot(x)
    if x._shows_same_values(value):
        return  # The second half of `x.data += y`, whose first half wrote through the alias.
    if value.shape != x.shape or not owns_grad(x):
        raise ShapeError(
            "data can be assigned only to a tensor that is no view, and only in its own shape",
            got={"tensor": x.shape, "data": value.shape},
            hint="Make a new tensor or nn.Parameter.",
        )
    if (value.dtype, value.device) != (x.dtype, x.device) and not x.is_leaf:
        raise GradientError("only a leaf can take data of another dtype or device")
    if x.requires_grad and not value.dtype.is_inexact:
        raise DTypeError(f"a tensor that requires gradients cannot take data of {value.dtype}")
    if (trace := active_trace.get()) is not None:
        trace.forbid_replay("it assigns to .data, which changes what shares a tensor's values")
    alias = value.detach()
    with rl.no_grad():
        become(x, alias)
    if not is_read_only(value):
        x._cell.join(alias._cell)
