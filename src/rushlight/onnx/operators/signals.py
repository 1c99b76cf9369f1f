"""Fourier transforms. ONNX keeps the parts of a complex number along a last axis of 1 or 2."""

from __future__ import annotations

from math import pi
from typing import Any

from rushlight.array import api as rl
from rushlight.array.arithmetic import fft
from rushlight.array.networks import primitives as neural
from rushlight.ir.dtypes import DType, widened
from rushlight.ir.errors import AxisError, ShapeError
from rushlight.ir.ops.pointwise import make_complex
from rushlight.ir.shapes import normalize_axis
from rushlight.onnx.operators.arithmetic import cast_to
from rushlight.onnx.registry import operator
from rushlight.onnx.values import as_number
from rushlight.tensors.operands import wrap
from rushlight.tensors.tensor import Tensor


def _joined(name: str, parts: Tensor) -> Tensor:
    if parts.ndim < 2 or parts.shape[-1] not in (1, 2):
        raise ShapeError(f"{name} needs a last axis of 1 or 2", got={"shape": parts.shape})
    parts = cast_to(parts, widened(parts.dtype))
    if parts.shape[-1] == 1:
        return parts[..., 0]
    return wrap(make_complex(parts[..., 0]._node, parts[..., 1]._node))


def _parted(z: Tensor, dtype: DType) -> Tensor:
    parts = [rl.real(z), rl.imag(z)] if z.dtype.is_complex else [z]
    return cast_to(rl.stack(parts, axis=-1), dtype)


def _spectrum(name: str, x: Tensor, length: int | None, axis: int, onesided: int) -> Tensor:
    if onesided and x.dtype.is_complex:
        raise ValueError(f"{name} gives one side of the spectrum only for a real signal")
    return (fft.rfft if onesided else fft.fft)(x, n=length, axis=axis)


@operator("DFT", since=20)
def transform(
    x: Tensor, length: Any = None, axis: Any = None, *, inverse: int = 0, onesided: int = 0
) -> Tensor:
    axis = normalize_axis("DFT", -2 if axis is None else as_number(axis), x.ndim)
    if axis == x.ndim - 1:
        raise AxisError("DFT cannot go along the last axis, which holds the parts of each number")
    signal, length = _joined("DFT", x), as_number(length)
    if inverse:
        return _parted((fft.irfft if onesided else fft.ifft)(signal, n=length, axis=axis), x.dtype)
    return _parted(_spectrum("DFT", signal, length, axis, onesided), x.dtype)


@operator("DFT")
def transform_by_attribute(
    x: Tensor, length: Any = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Tensor:
    return transform(x, length, axis, inverse=inverse, onesided=onesided)


@operator("STFT", frozen=(2,))
def short_time_transform(
    x: Tensor, step: Any, window: Tensor | None = None, length: Any = None, *, onesided: int = 1
) -> Tensor:
    # Exporters leave out the last axis of a real signal, and runtimes accept that.
    signal, step = _joined("STFT", x[..., None] if x.ndim == 2 else x), as_number(step)
    length = as_number(length) or (signal.shape[-1] if window is None else window.size)
    if step < 1 or length < 1 or (window is not None and window.shape != (length,)):
        raise ShapeError(
            "STFT needs a positive frame step and length, and a window of that length",
            got={"step": step, "length": length, "window": getattr(window, "shape", None)},
        )
    frames = neural.windows(signal, (length,), (step,), ((0, 0),), (1,))
    frames = frames if window is None else frames * window
    return _parted(_spectrum("STFT", frames, None, -1, onesided), x.dtype)


def _cosine_sum(
    weights: tuple[float, ...], size: Any, dtype: DType, periodic: int, device: str
) -> Tensor:
    count = as_number(size)
    turns = rl.arange(count, dtype=rl.float64, device=device) / (count - (not periodic))
    first, *rest = (weight * rl.cos(2 * pi * k * turns) for k, weight in enumerate(weights))
    return cast_to(sum(rest, first), dtype)


def _register_window(name: str, *weights: float) -> None:
    @operator(name)
    def window(
        size: Any, *, output_datatype: DType = rl.float32, periodic: int = 1, device: str
    ) -> Tensor:
        return _cosine_sum(weights, size, output_datatype, periodic, device)


_register_window("HannWindow", 0.5, -0.5)
_register_window("HammingWindow", 25 / 46, -21 / 46)
_register_window("BlackmanWindow", 0.42, -0.5, 0.08)


@operator("HammingWindow", since=29)
def hamming_window(
    size: Any,
    *,
    alpha: float = 0.54,
    beta: float = 0.46,
    output_datatype: DType = rl.float32,
    periodic: int = 1,
    device: str,
) -> Tensor:
    return _cosine_sum((alpha, -beta), size, output_datatype, periodic, device)
