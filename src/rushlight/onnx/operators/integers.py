"""Products and convolutions of 8-bit integers, which are exact in int32.

Each is computed on the raw operands, which the compiler has integer instructions for. With `n`
terms in a sum, `(a - p) @ (b - q)` is `a @ b - p * (sum(b) - n * q) - q * sum(a)`.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from weakref import WeakKeyDictionary

from rushlight.array import api as rl
from rushlight.array.networks import primitives as neural
from rushlight.onnx.operators.arithmetic import cast_to
from rushlight.onnx.operators.convolution import AutoPad, Lengths, Window, require_filters
from rushlight.onnx.registry import operator
from rushlight.onnx.values import Array, Known, as_tensor
from rushlight.tensors.extension import active_trace
from rushlight.tensors.tensor import Tensor

_COLUMN_SUMS, _FILTER_SUMS = "column sums", "filter sums"


def _column_sums(b: Tensor) -> Tensor:
    return rl.sum(b, axis=-min(b.ndim, 2), dtype=rl.int32, keepdims=True)


def _filter_sums(weight: Tensor) -> Tensor:
    return rl.sum(weight, axis=tuple(range(1, weight.ndim)), dtype=rl.int32)


def _register_kept(name: str, function: Callable[[Tensor], Tensor]) -> None:
    kept: WeakKeyDictionary[object, Tensor] = WeakKeyDictionary()

    @operator(name, eager=True)
    def summary(weight: Tensor) -> Tensor:
        """Computed once for each value of the weight, unless a replay may have another."""
        if active_trace.get() is not None:
            return function(weight)
        if (found := kept.get(value := weight._node)) is None:
            found = kept[value] = function(weight).materialize()
        return found


_register_kept(_COLUMN_SUMS, _column_sums)
_register_kept(_FILTER_SUMS, _filter_sums)


def _zero_point(given: Array | None, like: Tensor) -> Tensor | None:
    """In int32, or `None` if it is sure to be 0."""
    if given is None or (type(given) is Known and not given.array.any()):
        return None
    return cast_to(as_tensor(given, like.device), rl.int32)


def _by_row(values: Tensor, a: Tensor) -> Tensor:
    if values.size == 1:
        return values.reshape(())
    return values[:, None] if values.ndim == 1 and a.ndim > 1 else values


def _by_channel(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape((values.size, *[1] * (x.ndim - 2)))


def _requantized(sums: Tensor, factor: Tensor, zero: Tensor) -> Tensor:
    levels = rl.round(cast_to(sums, rl.float32) * cast_to(factor, rl.float32))
    return cast_to(levels + (zero.reshape(()) if zero.size == 1 else zero), zero.dtype)


@operator("MatMulInteger", summary=(1, _COLUMN_SUMS))
def product(
    a: Tensor,
    b: Tensor,
    a_zero: Array | None = None,
    b_zero: Array | None = None,
    column_sums: Tensor | None = None,
) -> Tensor:
    p, q = _zero_point(a_zero, a), _zero_point(b_zero, a)
    vectors = [axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1]
    a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    y = cast_to(a, rl.int32) @ cast_to(b, rl.int32)
    if p is not None:
        sums = _column_sums(b) if column_sums is None else column_sums
        y = y - _by_row(p, a) * (sums if q is None else sums - a.shape[-1] * q)
    if q is not None:
        y = y - q * rl.sum(a, axis=-1, dtype=rl.int32, keepdims=True)
    return rl.squeeze(y, vectors) if vectors else y


@operator("QLinearMatMul", frozen=(1, 4, 6), summary=(3, _COLUMN_SUMS))
def scaled_product(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Array,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Array,
    y_scale: Tensor,
    y_zero: Tensor,
    column_sums: Tensor | None = None,
) -> Tensor:
    b_scale = b_scale.reshape(()) if b_scale.size == 1 else b_scale
    factor = _by_row(a_scale, a) * b_scale / _by_row(y_scale, a)
    return _requantized(product(a, b, a_zero, b_zero, column_sums), factor, _by_row(y_zero, a))


@operator("ConvInteger", summary=(1, _FILTER_SUMS))
def convolution(
    x: Tensor,
    weight: Tensor,
    x_zero: Array | None = None,
    weight_zero: Array | None = None,
    filter_sums: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Lengths = None,
    group: int = 1,
    kernel_shape: Lengths = None,
    pads: Lengths = None,
    strides: Lengths = None,
) -> Tensor:
    window = Window.given(x, weight.shape[2:], strides, pads, dilations).auto_padded(x, auto_pad)
    require_filters(x, weight, kernel_shape, weight.shape[1] * group, group)
    p, q = _zero_point(x_zero, x), _zero_point(weight_zero, x)
    if p is not None and any(map(any, window.padding)):
        # Padding stands for 0, which here is the zero point.
        fill = cast_to(p.reshape(()), x.dtype)
        x = rl.pad(x, [(0, 0), (0, 0), *window.padding], constant_values=fill)
        window = window._replace(padding=((0, 0),) * len(window.size))
    wide = cast_to(x, rl.int32)
    y = neural.convolution(wide, cast_to(weight, rl.int32), None, *window[1:], group)
    if p is not None:
        sums = _filter_sums(weight) if filter_sums is None else filter_sums
        sums = sums if q is None else sums - prod(weight.shape[1:]) * q
        y = y - p.reshape(()) * _by_channel(sums, x)
    if q is not None:
        grouped = wide.reshape((x.shape[0], group, weight.shape[1], *x.shape[2:]))
        patches = neural.windows(rl.sum(grouped, axis=2, dtype=rl.int32), *window)
        sums = rl.sum(patches, axis=window.axes, dtype=rl.int32)
        y = y - _by_channel(q, x) * rl.repeat(sums, weight.shape[0] // group, axis=1)
    return y


@operator("QLinearConv", frozen=(1, 4, 6), summary=(3, _FILTER_SUMS))
def scaled_convolution(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Array,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero: Array,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    filter_sums: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Lengths = None,
    group: int = 1,
    kernel_shape: Lengths = None,
    pads: Lengths = None,
    strides: Lengths = None,
) -> Tensor:
    sums = convolution(
        *(x, weight, x_zero, weight_zero, filter_sums),
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    if bias is not None:
        sums = sums + _by_channel(bias, x)
    return _requantized(sums, _by_channel(x_scale * weight_scale / y_scale, x), y_zero)
