"""Tensors as Python numbers, NumPy arrays, DLPack capsules and pickles."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.array.creation import asarray
from rushlight.array.operands import wrap
from rushlight.array.tensor import Tensor
from rushlight.graph.dtypes import DType, as_dtype, bfloat16
from rushlight.graph.errors import DTypeError, GradientError, ShapeError
from rushlight.graph.identities import detached
from rushlight.graph.modes import grad_enabled
from rushlight.runtime import devices
from rushlight.runtime.exchange import upload

__all__ = ["from_dlpack"]

# DLPack's code for main memory, and the number of that device.
HOST = (1, 0)


def item(x: Tensor, wanted: str = "item") -> Any:
    if x.size != 1:
        raise ShapeError(
            f"{wanted} needs a tensor with one element",
            got={"shape": x.shape},
            hint="Use any() or all()." if wanted == "bool" else None,
        )
    return x.numpy().item()


def index(x: Tensor) -> int:
    if x.shape or not x.dtype.is_integer:
        raise DTypeError(
            "only an integer tensor with no axes can be used as an integer",
            got={"shape": x.shape, "dtype": x.dtype},
        )
    return int(item(x))


def _untracked_values(x: Tensor, operation: str) -> NDArray[Any]:
    if x.requires_grad and grad_enabled.get():
        raise GradientError(
            f"{operation} would lose this tensor's gradient unseen",
            hint="Use x.detach() or x.numpy() to take only the values.",
        )
    return x.numpy()


def to_array(x: Tensor, dtype: Any, copy: bool | None) -> NDArray[Any]:
    return np.array(_untracked_values(x, "conversion to NumPy"), dtype, copy=copy)


def call_numpy(function: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
    """A NumPy function on the values of its tensor arguments."""

    def plain(given: Any) -> Any:
        if type(given) in (list, tuple):
            return type(given)(map(plain, given))
        return to_array(given, None, None) if isinstance(given, Tensor) else given

    return function(*plain(args), **{name: plain(value) for name, value in options.items()})


def to_dlpack(x: Tensor, stream: Any, max_version: Any, dl_device: Any, copy: bool | None) -> Any:
    if x.dtype is bfloat16:
        raise BufferError("bfloat16 cannot be exported through DLPack. Use astype(rl.float32).")
    if copy is False and not devices.backend(x.device).is_host:
        raise BufferError(f"a tensor on {x.device} is exported as a copy in main memory")
    values = _untracked_values(x, "export through DLPack")
    # Ours is the copy, so that it is also writable and in C order, which every consumer takes.
    array = values if copy is False else np.array(values, order="C")
    return array.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device)


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Tensor:
    """A tensor with the values of another library's array.

    They are copied, unless `copy=False` promises that nobody will write to them again.
    """
    if isinstance(x, Tensor):
        return asarray(x.detach(), device=device, copy=copy is not False)
    array = np.from_dlpack(x, device="cpu", copy=False if copy is False else None)
    return asarray(array, device=device, copy=copy)


def reduce_for_pickle(x: Tensor) -> tuple[Any, ...]:
    """The values, the flag and a subclass's attributes, but no history and no gradient."""
    array = np.asarray(x.numpy(), order="C")
    # NumPy pickles only its own dtypes by name.
    values = array.view(np.uint16) if x.dtype is bfloat16 else array
    parts = (type(x), values, x.dtype, x.device, x.requires_grad)
    return _restore, parts, getattr(x, "__dict__", None) or None


def _restore(
    kind: type[Tensor], values: NDArray[Any], dtype: DType, device: str, requires_grad: bool
) -> Tensor:
    array = values.view(dtype.numpy) if as_dtype(values.dtype) is not dtype else values
    return kind._of(upload(array, devices.resolve(device))).requires_grad_(requires_grad)


def duplicate(x: Tensor, copy_of: Callable[[Any], Any]) -> Tensor:
    """A leaf of the same class with the same values and flag, and `copy_of` its other state."""
    twin = type(x)._of(detached(x._node)).requires_grad_(x.requires_grad)
    if x.grad is not None:
        twin.grad = wrap(detached(x.grad._node))
    if state := getattr(x, "__dict__", None):
        vars(twin).update(copy_of(state))
    return twin
