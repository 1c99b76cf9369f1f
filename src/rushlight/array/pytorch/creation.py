"""Making tensors."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rushlight.array import api as rl
from rushlight.array.arguments import ShapeLike, as_integer
from rushlight.array.pytorch.arguments import integers, like
from rushlight.compat.spellings import instead_of, spelled
from rushlight.ir.dtypes import DType
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.tensors.tensor import Tensor

# fmt: off
__all__ = [
    "BoolTensor", "DoubleTensor", "FloatTensor", "IntTensor", "LongTensor", "as_tensor",
    "blackman_window", "hamming_window", "hann_window", "is_tensor", "logspace",
]
# fmt: on


def as_tensor(data: Any, dtype: Any = None, device: str | None = None) -> Tensor:
    """`rl.asarray`, which copies an array."""
    return rl.asarray(data, dtype, device=device)


def is_tensor(x: object, /) -> bool:
    """Whether `x` is a tensor."""
    return isinstance(x, Tensor)


def _with_sizes(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @instead_of(function, name=function.__name__)
    def make(
        *sizes: Any,
        size: ShapeLike | None = None,
        dtype: Any = None,
        device: str | None = None,
        requires_grad: bool = False,
    ) -> Tensor:
        shape = integers(function.__name__, "size", sizes, size)
        return function(shape, dtype, device=device, requires_grad=requires_grad)

    return make


zeros, ones, empty = _with_sizes(rl.zeros), _with_sizes(rl.ones), _with_sizes(rl.empty)


def new_zeros(x: Tensor, /, *size: Any, **options: Any) -> Tensor:
    """`rl.zeros`, by default with the dtype and device of `x`."""
    return zeros(*size, **like(x, options))


def new_ones(x: Tensor, /, *size: Any, **options: Any) -> Tensor:
    """`rl.ones`, by default with the dtype and device of `x`."""
    return ones(*size, **like(x, options))


def new_empty(x: Tensor, /, *size: Any, **options: Any) -> Tensor:
    """`rl.empty`, by default with the dtype and device of `x`."""
    return empty(*size, **like(x, options))


def new_full(x: Tensor, /, size: ShapeLike, fill_value: Any, **options: Any) -> Tensor:
    """`rl.full`, by default with the dtype and device of `x`."""
    return rl.full(size, fill_value, **like(x, options))


def new_tensor(x: Tensor, /, data: Any, **options: Any) -> Tensor:
    """`rl.tensor`, by default with the dtype and device of `x`."""
    return rl.tensor(data, **like(x, options))


def _constructor(name: str, dtype: DType) -> Callable[..., Tensor]:
    def make(*data: Any) -> Tensor:
        """A tensor of one dtype, from data or of the lengths given."""
        if all(hasattr(n, "__index__") and not hasattr(n, "__len__") for n in data):
            return rl.empty(data or 0, dtype)
        # PyTorch tells a shape from data by a class of its own.
        if len(data) > 1 or (type(data[0]) is tuple and all(type(n) is int for n in data[0])):
            raise DTypeError(
                f"{name} cannot tell whether {data} is data or a shape",
                hint="Use rl.tensor(data) or rl.zeros(shape).",
            )
        if not hasattr(data[0], "__len__"):
            raise DTypeError(f"{name} takes a sequence or lengths, not {data[0]!r}")
        return rl.asarray(data[0], dtype)

    make.__name__ = make.__qualname__ = name
    vars(make)["dtype"] = dtype
    return make


FloatTensor = _constructor("FloatTensor", rl.float32)
DoubleTensor = _constructor("DoubleTensor", rl.float64)
IntTensor = _constructor("IntTensor", rl.int32)
LongTensor = _constructor("LongTensor", rl.int64)
BoolTensor = _constructor("BoolTensor", rl.bool)


@instead_of(rl.arange)
def arange(
    start: Any = 0,
    end: Any = None,
    step: Any = 1,
    *,
    dtype: Any = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    if end is None:
        raise DTypeError("arange needs an end")
    if dtype is not None and rl.result_type(dtype) is rl.int64:
        start, end, step = int(start), int(end), int(step)
    return rl.arange(start, end, step, dtype=dtype, device=device, requires_grad=requires_grad)


@instead_of(rl.linspace)
def linspace(
    start: Any,
    end: Any,
    steps: int,
    *,
    dtype: Any = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    if dtype is None or rl.result_type(dtype).is_inexact:
        return rl.linspace(
            start, end, steps, dtype=dtype, device=device, requires_grad=requires_grad
        )
    # PyTorch rounds towards zero, and the ends first.
    values = rl.linspace(int(start), int(end), steps, dtype=rl.float64, device=device)
    return values.to(dtype).requires_grad_(requires_grad)


@spelled
def logspace(
    start: Any,
    end: Any,
    steps: int,
    *,
    base: float = 10.0,
    dtype: Any = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`base ** rl.linspace(start, end, steps)`."""
    if dtype is not None and not rl.result_type(dtype).is_inexact:
        raise DTypeError(f"logspace needs a floating dtype, not {dtype}")
    wide = rl.result_type(rl.float64, start, end)
    powers = base ** rl.linspace(start, end, steps, dtype=wide, device=device)
    dtype = dtype or (rl.complex64 if wide.is_complex else rl.float32)
    return powers.to(dtype).requires_grad_(requires_grad or powers.requires_grad)


def _window(name: str, *weights: float) -> Callable[..., Tensor]:
    def window(
        window_length: int,
        periodic: bool = True,
        *,
        dtype: Any = rl.float32,
        device: str | None = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """A taper for `stft`. One that is not `periodic` is symmetric."""
        if (length := as_integer(name, "window_length", window_length)) < 0:
            raise ShapeError(f"{name} needs a window_length of at least 0; got {length}")
        angles = rl.linspace(
            0, math.tau, length, dtype=rl.float64, device=device, endpoint=not periodic
        )
        values = rl.ones_like(angles)
        if length > 1:
            values = sum((w * rl.cos(k * angles) for k, w in enumerate(weights)), start=0 * values)
        if not (values := values.to(dtype or rl.float32)).dtype.is_float:
            raise DTypeError(f"{name} needs a floating dtype, not {values.dtype}")
        return values.requires_grad_(requires_grad)

    window.__name__ = window.__qualname__ = name
    return spelled(window)


hann_window = _window("hann_window", 0.5, -0.5)
hamming_window = _window("hamming_window", 0.54, -0.46)
blackman_window = _window("blackman_window", 0.42, -0.5, 0.08)
