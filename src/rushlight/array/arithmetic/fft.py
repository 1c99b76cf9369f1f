"""Discrete Fourier transforms: the `fft` extension of the Array API, with derivatives.

`n` and `s` cut the input or pad it with zeros. `norm` says which direction divides by the length:
`"backward"`, `"forward"`, or `"ortho"` for its square root in both. Integers and 16-bit floats
are transformed as float32.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rushlight.compat.spellings import missing_function, spelled
from rushlight.ir.dtypes import DType, as_dtype, complex_of, float32, float64, widened
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.host.fourier import (
    OPPOSITE,
    Fourier,
    InverseRealFourier,
    Norm,
    RealFourier,
    resized,
)
from rushlight.ir.ops.movement import Concat, narrow
from rushlight.ir.ops.pointwise import cast
from rushlight.ir.ops.sources import iota, scalar
from rushlight.ir.shapes import Axes, as_integer, normalize_axes
from rushlight.runtime import devices
from rushlight.tensors.operands import node_of, promoted, wrap
from rushlight.tensors.tensor import Tensor

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

Several = Sequence[int] | None


def _prepared(
    operation: str, x: Tensor, s: Several, axes: Several, norm: Norm, *, halved: bool = False
) -> tuple[Node, Axes, list[int]]:
    """The input at its new size, the axes from the end, and the signal's length along each.

    With `halved`, the input has only the non-negative frequencies along the last of the axes.
    """
    if norm not in OPPOSITE:
        raise ValueError(f"{operation} needs a norm among {list(OPPOSITE)}; got {norm!r}")
    (node,) = promoted(operation, x, inexact=True)
    node = cast(node, widened(node.dtype))
    if axes is None and s is not None:
        axes = range(-len(s), 0)
    ends = tuple(axis - node.ndim for axis in normalize_axes(operation, axes, node.ndim))
    lengths = [node.shape[axis] for axis in ends]
    if halved and ends:
        lengths[-1] = 2 * (lengths[-1] - 1)
    if s is not None:
        if len(s) != len(ends):
            raise ShapeError(
                f"{operation} needs a length for each axis", got={"s": s, "axes": axes}
            )
        pairs = zip([as_integer(operation, "length", n) for n in s], lengths, strict=True)
        lengths = [whole if given == -1 else given for given, whole in pairs]
    if any(length < 1 for length in lengths):
        raise ShapeError(
            f"{operation} needs at least one point along each axis",
            got={"shape": node.shape, "lengths": tuple(lengths)},
        )
    for axis, length in zip(ends, lengths, strict=True):
        node = resized(node, axis, length // 2 + 1 if halved and axis == ends[-1] else length)
    return node, ends, lengths


def _one(operation: str, n: int | None) -> Several:
    if n is not None and n < 1:
        raise ShapeError(f"{operation} needs at least one point", got={"n": n})
    return None if n is None else (n,)


def _complex(name: str, x: Tensor, s: Several, axes: Several, norm: Norm, inverse: bool) -> Tensor:
    node, ends, _ = _prepared(name, x, s, axes, norm)
    return wrap(Fourier(ends, inverse, norm)(node) if ends else cast(node, complex_of(node.dtype)))


def _from_real(name: str, x: Tensor, s: Several, axes: Several, norm: Norm) -> Node:
    node, ends, _ = _prepared(name, x, s, axes, norm)
    if node.dtype.is_complex:
        raise DTypeError(f"{name} needs a real signal", got={"dtype": node.dtype}, hint="Use fft.")
    if not ends:
        raise ShapeError(f"{name} needs at least one axis")
    node = RealFourier(ends[-1], norm)(node)
    return Fourier(ends[:-1], False, norm)(node) if ends[:-1] else node


def _to_real(name: str, x: Tensor, s: Several, axes: Several, norm: Norm) -> Tensor:
    node, ends, lengths = _prepared(name, x, s, axes, norm, halved=True)
    if not ends:
        raise ShapeError(f"{name} needs at least one axis")
    node = Fourier(ends[:-1], True, norm)(node) if ends[:-1] else cast(node, complex_of(node.dtype))
    return wrap(InverseRealFourier(ends[-1], lengths[-1], norm)(node))


@spelled
def fft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """`X[k] = sum(x[j] * exp(-2 pi i j k / n))` along `axis`.

    >>> rl.fft.fft(rl.tensor([1.0, 1.0])).tolist()
    [(2+0j), 0j]
    """
    return _complex("fft", x, _one("fft", n), (axis,), norm, False)


@spelled
def ifft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of `fft`."""
    return _complex("ifft", x, _one("ifft", n), (axis,), norm, True)


@spelled
def fftn(x: Tensor, /, s: Several = None, axes: Several = None, norm: Norm = "backward") -> Tensor:
    """`fft` along each of `axes`, by default all."""
    return _complex("fftn", x, s, axes, norm, False)


@spelled
def ifftn(x: Tensor, /, s: Several = None, axes: Several = None, norm: Norm = "backward") -> Tensor:
    """The inverse of `fftn`."""
    return _complex("ifftn", x, s, axes, norm, True)


@spelled
def fft2(
    x: Tensor, /, s: Several = None, axes: Several = (-2, -1), norm: Norm = "backward"
) -> Tensor:
    """`fftn` along the last two axes."""
    return _complex("fft2", x, s, axes, norm, False)


@spelled
def ifft2(
    x: Tensor, /, s: Several = None, axes: Several = (-2, -1), norm: Norm = "backward"
) -> Tensor:
    """The inverse of `fft2`."""
    return _complex("ifft2", x, s, axes, norm, True)


@spelled
def rfft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The `n // 2 + 1` non-negative frequencies of a real signal."""
    return wrap(_from_real("rfft", x, _one("rfft", n), (axis,), norm))


@spelled
def irfft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of `rfft`. The signal's length `n` is even unless it is given."""
    return _to_real("irfft", x, _one("irfft", n), (axis,), norm)


@spelled
def rfftn(x: Tensor, /, s: Several = None, axes: Several = None, norm: Norm = "backward") -> Tensor:
    """`rfft` along the last of `axes`, then `fft` along the others."""
    return wrap(_from_real("rfftn", x, s, axes, norm))


@spelled
def irfftn(
    x: Tensor, /, s: Several = None, axes: Several = None, norm: Norm = "backward"
) -> Tensor:
    """The inverse of `rfftn`."""
    return _to_real("irfftn", x, s, axes, norm)


@spelled
def rfft2(
    x: Tensor, /, s: Several = None, axes: Several = (-2, -1), norm: Norm = "backward"
) -> Tensor:
    """`rfftn` along the last two axes."""
    return wrap(_from_real("rfft2", x, s, axes, norm))


@spelled
def irfft2(
    x: Tensor, /, s: Several = None, axes: Several = (-2, -1), norm: Norm = "backward"
) -> Tensor:
    """The inverse of `rfft2`."""
    return _to_real("irfft2", x, s, axes, norm)


@spelled
def hfft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The real spectrum of a signal with Hermitian symmetry, given its first half."""
    mirrored = wrap(pw.conjugate(node_of("hfft", x)))
    return _to_real("hfft", mirrored, _one("hfft", n), (axis,), OPPOSITE.get(norm, norm))


@spelled
def ihfft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of `hfft`."""
    return wrap(
        pw.conj(_from_real("ihfft", x, _one("ihfft", n), (axis,), OPPOSITE.get(norm, norm)))
    )


def _frequencies(name: str, cycles: Node, n: int, d: float, dtype: DType | None) -> Tensor:
    dtype = float32 if dtype is None else as_dtype(dtype)
    if not dtype.is_float:
        raise DTypeError(f"{name} needs a real floating dtype", got={"dtype": dtype})
    if n < 1 or d == 0:
        raise ValueError(f"{name} needs a positive n and a spacing other than 0; got {n} and {d}")
    return wrap(
        cast(cast(cycles, float64) * scalar(1 / (n * float(d)), float64, cycles.device), dtype)
    )


def fftfreq(
    n: int, /, d: float = 1.0, *, dtype: DType | None = None, device: str | None = None
) -> Tensor:
    """The frequency of each element of an `fft` of `n` samples that are `d` apart.

    >>> rl.fft.fftfreq(4).tolist()
    [0.0, 0.25, -0.5, -0.25]
    """
    n = operator.index(n)
    index = iota(max(n, 0), devices.resolve(device))
    return _frequencies("fftfreq", pw.where(pw.less(index * 2, n), index, index - n), n, d, dtype)


def rfftfreq(
    n: int, /, d: float = 1.0, *, dtype: DType | None = None, device: str | None = None
) -> Tensor:
    """The frequency of each element of an `rfft` of `n` samples that are `d` apart."""
    index = iota(max(operator.index(n), 0) // 2 + 1, devices.resolve(device))
    return _frequencies("rfftfreq", index, n, d, dtype)


def _halves_swapped(operation: str, x: Tensor, axes: int | Several, round_up: bool) -> Tensor:
    node = node_of(operation, x)
    for axis in normalize_axes(operation, axes, node.ndim):
        length = node.shape[axis]
        cut = (length + round_up) // 2
        if length > 1:
            node = Concat(axis)(narrow(node, axis, cut, length - cut), narrow(node, axis, 0, cut))
    return wrap(node)


@spelled
def fftshift(x: Tensor, /, axes: int | Several = None) -> Tensor:
    """Move frequency zero to the middle of each of `axes`."""
    return _halves_swapped("fftshift", x, axes, True)


@spelled
def ifftshift(x: Tensor, /, axes: int | Several = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _halves_swapped("ifftshift", x, axes, False)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise missing_function(name, "fft")
