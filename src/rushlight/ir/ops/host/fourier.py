"""Discrete Fourier transforms. Axes count from the end, so a batch changes nothing."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from rushlight.ir.dtypes import complex_of, real_of
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.movement import pad, positions
from rushlight.ir.primitive import Gradients, HostCall, ResultType, Saves, primitive
from rushlight.ir.shapes import Axes, with_extent

Norm = Literal["backward", "ortho", "forward"]

# The norm under which the transform in the other direction has the same factor.
OPPOSITE: dict[Norm, Norm] = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def resized(x: Node, axis: int, length: int) -> Node:
    """`x` cut, or padded with zeros, at the end of a negative `axis`."""
    return pad(x, [(0, length - x.shape[axis]), *[(0, 0)] * (-axis - 1)])


class Transform(HostCall):
    saves = Saves.NOTHING

    def batched(self, x: Node) -> Node:
        return self(x)


@primitive
class Fourier(Transform):
    """Complex to complex. Its matrix is symmetric, so it is its own pullback."""

    axes: Axes
    inverse: bool
    norm: Norm

    def result_type(self, x: Node) -> ResultType:
        return x.shape, complex_of(x.dtype)

    def compute(self, x: NDArray[Any]) -> NDArray[Any]:
        return (np.fft.ifftn if self.inverse else np.fft.fftn)(x, axes=self.axes, norm=self.norm)

    def pullback(self, grad: Node, result: Node, x: Node) -> Gradients:
        return (self(grad),)


@primitive
class RealFourier(Transform):
    """The non-negative frequencies of a real signal."""

    axis: int
    norm: Norm

    def result_type(self, x: Node) -> ResultType:
        shape = with_extent(x.shape, x.ndim + self.axis, x.shape[self.axis] // 2 + 1)
        return shape, complex_of(x.dtype)

    def compute(self, x: NDArray[Any]) -> NDArray[Any]:
        return np.fft.rfft(x, axis=self.axis, norm=self.norm)

    def pullback(self, grad: Node, result: Node, x: Node) -> Gradients:
        length = x.shape[self.axis]
        once = pw.conj(grad) / _multiplicity(grad, self.axis, length)
        return (InverseRealFourier(self.axis, length, OPPOSITE[self.norm])(once),)


@primitive
class InverseRealFourier(Transform):
    """The real signal of `length` that has these `length // 2 + 1` non-negative frequencies."""

    axis: int
    length: int
    norm: Norm
    varying = ("length",)

    def result_type(self, x: Node) -> ResultType:
        return with_extent(x.shape, x.ndim + self.axis, self.length), real_of(x.dtype)

    def compute(self, x: NDArray[Any]) -> NDArray[Any]:
        return np.fft.irfft(x, self.length, axis=self.axis, norm=self.norm)

    def pullback(self, grad: Node, result: Node, x: Node) -> Gradients:
        spectrum = RealFourier(self.axis, OPPOSITE[self.norm])(grad)
        return (pw.conj(spectrum) * _multiplicity(x, self.axis, self.length),)


def _multiplicity(half: Node, axis: int, length: int) -> Node:
    """How often each frequency of `half` a spectrum occurs in the whole: once or twice."""
    frequency = positions(half.shape, half.ndim + axis, half.device)
    mirrored = pw.less(0, frequency) & pw.less(frequency * 2, length)
    return pw.cast(mirrored, half.dtype) + 1
