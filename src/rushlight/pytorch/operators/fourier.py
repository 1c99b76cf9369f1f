"""Fourier transforms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight.array.arithmetic import fft
from rushlight.pytorch.operators.registry import rule
from rushlight.tensors.tensor import Tensor

# ATen's numbers say whether to divide by 1, by the root of the length, or by the length.
_FORWARD: Any = ("backward", "ortho", "forward")
_INVERSE: Any = _FORWARD[::-1]


@rule("_fft_c2c")
def _complex(x: Tensor, dims: Sequence[int], scaling: int, forward: bool) -> Tensor:
    if forward:
        return fft.fftn(x, axes=tuple(dims), norm=_FORWARD[scaling])
    return fft.ifftn(x, axes=tuple(dims), norm=_INVERSE[scaling])


@rule("_fft_r2c")
def _from_real(x: Tensor, dims: Sequence[int], scaling: int, onesided: bool) -> Tensor:
    return (fft.rfftn if onesided else fft.fftn)(x, axes=tuple(dims), norm=_FORWARD[scaling])


@rule("_fft_c2r")
def _to_real(x: Tensor, dims: Sequence[int], scaling: int, length: int) -> Tensor:
    lengths = *[x.shape[dim] for dim in dims[:-1]], length
    return fft.irfftn(x, s=lengths, axes=tuple(dims), norm=_INVERSE[scaling])
