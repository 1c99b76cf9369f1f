"""Sorts and Fourier transforms, by NumPy, straight into their results and on all threads.

The rows of a transform are shared out in pieces that depend only on the shape, so the number of
threads changes no bit. A sort has only one right answer, however it is cut up.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from rushlight.backends.cpu.callbacks import run_all
from rushlight.backends.cpu.threads import get_num_threads
from rushlight.backends.host_calls import Array
from rushlight.codegen.loops import ceil_div
from rushlight.ir.dtypes import as_dtype
from rushlight.ir.ops.host.fourier import Fourier, InverseRealFourier, Norm, RealFourier
from rushlight.ir.ops.host.sorting import Argsort, Sort
from rushlight.ir.primitive import Primitive

# A piece of so many elements hides the Python that starts it, and the wait for the GIL.
_PIECE = 1 << 18
# NumPy transforms several rows with each instruction, so a piece has at least so many.
_FEWEST_TRANSFORMS = 4
# A shorter transform gains little from single precision, and is more often exact in double.
_SINGLE_FROM = 64
# Up to this length, a position fits in an int64 beside a key of 32 bits.
_PACKABLE_LENGTH = 1 << 32


def _pieces(arrays: list[Array], axis: int | None, fewest: int = 1) -> Iterator[list[Array]]:
    """Matching parts of `arrays`, which are whole along `axis`. Outer axes are cut first."""
    x = arrays[0]
    others = [n for n in range(x.ndim) if x.shape[n] > 1 and (axis is None or n != axis % x.ndim)]
    size = _PIECE if axis is None else max(_PIECE, fewest * x.shape[axis])
    if x.size <= size or not others:
        yield arrays
        return
    cut = max(others, key=lambda n: abs(x.strides[n]))
    count = ceil_div(x.shape[cut], max(size * x.shape[cut] // x.size, 1))
    step = ceil_div(x.shape[cut], count)
    for start in range(0, x.shape[cut], step):
        key = (*[slice(None)] * cut, slice(start, start + step))
        yield from _pieces([array[key] for array in arrays], axis, fewest)


def _in_pieces(
    function: Callable[..., object], *arrays: Array, axis: int | None = None, fewest: int = 1
) -> None:
    function = np.errstate(all="ignore")(function)
    run_all([partial(function, *piece) for piece in _pieces(list(arrays), axis, fewest)])


def _sort_in_place(x: Array, axis: int) -> None:
    """Rows that are too few for the threads are first split at their medians."""
    parts = [np.moveaxis(x, axis, -1)]
    rows = x.size // x.shape[axis]
    while rows * len(parts) < get_num_threads() and (half := parts[0].shape[-1] // 2) >= _PIECE:
        run_all([partial(y.partition, half) for part in parts for (y,) in _pieces([part], -1)])
        parts = [y for part in parts for y in (part[..., :half], part[..., half:])]
    run_all([y.sort for part in parts for (y,) in _pieces([part], -1)])


def _as_declared(op: Sort | Argsort, x: Array, out: Array) -> None:
    _in_pieces(lambda x, out: np.copyto(out, op.compute(x), "unsafe"), x, out, axis=op.axis)


def _sort(op: Sort, x: Array, out: Array) -> None:
    # Only the two zeros are equal and yet different, so only they need a stable sort.
    negative_zeros = []

    def copy(x: Array, out: Array) -> None:
        out[...] = x
        if x.dtype.kind == "f":
            bits = x.view(f"i{x.itemsize}")
            negative_zeros.append(bits.min() == np.iinfo(bits.dtype).min)

    if as_dtype(x.dtype).is_half:
        return _as_declared(op, x, out)
    _in_pieces(copy, x, out)
    if any(negative_zeros):
        return _as_declared(op, x, out)
    return _sort_in_place(np.flip(out, op.axis) if op.descending else out, op.axis)


def _key(x: Array) -> Array:
    """An int32 that sorts as `x` does, with the two zeros alike and every NaN last."""
    if x.dtype.kind != "f":
        return np.asarray(x.view(np.int32) ^ np.int32(-(1 << 31) if x.dtype.kind == "u" else 0))
    bits, infinity = x.view(np.int32), 0x7F80_0000
    size = np.minimum(bits & 0x7FFF_FFFF, infinity + 1)
    sign = (bits >> 31) * (size <= infinity)
    return np.asarray((size ^ sign) - sign)


def _argsort(op: Argsort, x: Array, out: Array) -> None:
    """With their positions in the low bits all keys differ, so any sort of them is stable."""
    length = x.shape[op.axis]
    if x.itemsize != 4 or op.count < length or length > _PACKABLE_LENGTH:
        return _as_declared(op, x, out)

    def pack(x: Array, positions: Array, out: Array) -> None:
        out[...] = ~_key(x) if op.descending else _key(x)
        out <<= 32
        out |= positions

    positions = np.arange(length, dtype=np.uint32).reshape(-1, *[1] * (x.ndim - 1 - op.axis))
    _in_pieces(pack, x, np.broadcast_to(positions, x.shape), out)
    _sort_in_place(out, op.axis)
    return _in_pieces(lambda out: np.bitwise_and(out, 0xFFFF_FFFF, out=out), out)


def _transform(name: str, length: int, axis: int, norm: Norm, x: Array, out: Array) -> None:
    function = partial(getattr(np.fft, name), n=length, axis=axis)
    is_inverse, real = name.startswith("i"), out.real.dtype
    is_unscaled = norm == ("forward" if is_inverse else "backward")

    def rows(x: Array, out: Array) -> None:
        if is_unscaled and real == np.float32 and length >= _SINGLE_FROM:
            # NumPy works in double precision unless it has a factor to apply, so it is given one.
            function(x, norm="backward" if is_inverse else "forward", out=out)
            floats = out[..., None].view(real)
            floats /= np.reciprocal(length, dtype=real)
        else:
            function(x, norm=norm, out=out)

    _in_pieces(rows, x, out, axis=axis, fewest=_FEWEST_TRANSFORMS)


def _fourier(op: Fourier, x: Array, out: Array) -> None:
    if not op.axes:
        out[...] = x
    for axis in reversed(op.axes):
        _transform("ifft" if op.inverse else "fft", x.shape[axis], axis, op.norm, x, out)
        x = out


# Each is `(op, x, out)`, for arrays that are not empty.
ROUTINES: dict[type[Primitive], Callable[[Any, Array, Array], None]] = {
    Sort: _sort,
    Argsort: _argsort,
    Fourier: _fourier,
    RealFourier: lambda op, x, out: _transform("rfft", x.shape[op.axis], op.axis, op.norm, x, out),
    InverseRealFourier: lambda op, *both: _transform("irfft", op.length, op.axis, op.norm, *both),
}
